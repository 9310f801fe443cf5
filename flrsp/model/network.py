"""A model on its device, with its tensors held in one flat vector."""

from collections.abc import Iterable
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from flrsp.config.job import Job
from flrsp.config.model_spec import ModelSpec
from flrsp.errors import BadInputError
from flrsp.model.batchnorm import batchnorms, uses_batch_statistics
from flrsp.model.evaluation import Evaluation
from flrsp.model.layout import Layout
from flrsp.model.pixels import preprocess
from flrsp.tensors import as_tensor


class Network:
    def __init__(self, model: nn.Module, spec: ModelSpec, layout: Layout, device: torch.device):
        self.model, self.spec, self.layout, self.device = model.to(device), spec, layout, device
        self.weights = layout.bind(model)
        self.batchnorms = batchnorms(model)
        tensors = model.state_dict(keep_vars=True)
        self._integers = [(t, t.clone()) for t in tensors.values() if not t.is_floating_point()]
        self.trained = [tensors[name] for name in layout.trained]

    @classmethod
    def for_job(cls, job: Job, model: nn.Module, device: torch.device) -> Self:
        layout = Layout.of(model, job.training.frozen, job.training.batchnorm)
        return cls(model, job.model, layout, device)

    def load(self, weights: np.ndarray) -> None:
        if weights.shape != (self.layout.size,):
            raise BadInputError(
                f"Got {weights.size:,} weights, but {self.spec.name} has {self.layout.size:,} "
                "here. Are both sides on the same version of timm?"
            )
        self.weights.copy_(as_tensor(weights))
        for counter, first in self._integers:  # or BatchNorm's would tell one client's steps
            counter.copy_(first)
        # In evaluation mode some models, such as LeViT, keep values that they derive from their
        # weights. Entering training mode drops those in every version of timm.
        was_training = self.model.training
        self.model.train().train(was_training)

    def train(self, batch_size: int) -> None:
        """Enter training mode. A BatchNorm whose statistics are not shared keeps its own."""
        self.model.train()
        for name, layer in self.batchnorms.items():
            mode = "train" if f"{name}.running_mean" in self.layout.statistics else "frozen"
            layer.train(uses_batch_statistics(mode, batch_size))

    def logits(self, images: Tensor) -> Tensor:
        logits: Tensor = self.model(preprocess(images, self.spec))
        return logits

    @torch.no_grad()
    def gives_numbers(self) -> bool:
        """Whether a grey image gets finite logits. It needs no data, and shows divergence."""
        self.model.eval()
        grey = torch.full((1, 3, self.spec.image_size, self.spec.image_size), 0.5)
        return bool(self.logits(grey.to(self.device)).isfinite().all())

    @torch.no_grad()
    def evaluate(
        self, batches: Iterable[tuple[Tensor, Tensor]], head: nn.Module | None = None
    ) -> Evaluation:
        """With `head`, the batches hold its inputs and not images."""
        self.model.eval()
        forward = self.logits if head is None else head
        scored = [(forward(inputs), labels) for inputs, labels in batches]
        logits, labels = map(torch.cat, zip(*scored, strict=True))
        loss = F.cross_entropy(logits, labels).item()
        return Evaluation(labels.cpu().numpy(), logits.argmax(1).cpu().numpy(), loss)
