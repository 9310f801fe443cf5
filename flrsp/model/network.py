"""A model on its device, with its tensors held in one flat vector."""

from collections.abc import Iterable
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from flrsp.config.model_spec import ModelSpec
from flrsp.config.plan import Plan
from flrsp.errors import BadInputError
from flrsp.model.batchnorm import batchnorms, uses_batch_statistics
from flrsp.model.build import build
from flrsp.model.layout import Layout
from flrsp.model.pixels import preprocess
from flrsp.tensors import as_tensor, pick_device


class Network:
    def __init__(self, model: nn.Module, spec: ModelSpec, layout: Layout, device: torch.device):
        self.model, self.spec, self.layout, self.device = model.to(device), spec, layout, device
        self.weights = layout.bind(model)
        self.batchnorms = batchnorms(model)
        tensors = model.state_dict(keep_vars=True)
        self.trained = [tensors[name] for name in layout.trained]

    @classmethod
    def planned(cls, plan: Plan, model: nn.Module | None = None) -> Self:
        model, settings = model or build(plan.model), plan.settings
        layout = Layout.of(model, settings.frozen, settings.batchnorm)
        return cls(model, plan.model, layout, pick_device(settings.device))

    def load(self, weights: np.ndarray) -> None:
        if weights.shape != (self.layout.size,):
            raise BadInputError(
                f"Got {weights.size:,} weights, but {self.spec.name} has {self.layout.size:,} "
                "here. Are both sides on the same version of timm?"
            )
        self.weights.copy_(as_tensor(weights))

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
    def evaluate(self, batches: Iterable[tuple[Tensor, Tensor]]) -> dict[str, float]:
        """Accuracy and mean loss over batches of images and labels."""
        self.model.eval()
        scored = [(self.logits(images), labels) for images, labels in batches]
        logits, labels = map(torch.cat, zip(*scored, strict=True))
        return {
            "accuracy": int((logits.argmax(1) == labels).sum()) / len(labels),
            "loss": F.cross_entropy(logits, labels).item(),
        }
