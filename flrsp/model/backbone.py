"""A model whose trained tensors all lie in its last module, the head.

What comes before the head then gives the same features in every round, so they can be kept.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from flrsp.model.evaluation import Evaluation
from flrsp.model.feature_cache import cached
from flrsp.model.network import Network
from flrsp.storage.tensor_files import digest

MAX_FEATURES = 16_384
"""For one image. Pooled features have a few thousand at most; whole maps are not worth keeping."""
PROBE_IMAGES = 2


@dataclass(frozen=True)
class Backbone:
    network: Network
    head: nn.Module

    def features(
        self,
        weights: np.ndarray,
        batches: Callable[[], Iterator[Tensor]],
        forward: Callable[[Tensor], Tensor],
    ) -> Tensor:
        """The head's input on the CPU, when `forward` runs the whole model on these images."""
        # What two images give changes with the model's code, the precision and the device.
        probe = self._head_input(next(batches())[:PROBE_IMAGES], forward)
        images = [digest(batch.cpu().numpy()) for batch in batches()]
        made_from = (self.digest(weights), digest(probe.numpy()), images, torch.get_num_threads())
        key = hashlib.sha256(repr(made_from).encode()).hexdigest()
        return cached(key, lambda: torch.cat([self._head_input(b, forward) for b in batches()]))

    @torch.no_grad()
    def _head_input(self, images: Tensor, forward: Callable[[Tensor], Tensor]) -> Tensor:
        inputs: list[Tensor] = []
        with self.head.register_forward_pre_hook(lambda head, args: inputs.extend(args)):
            forward(images)
        return inputs[0].to("cpu", torch.float32, copy=True)  # a class token is a view of all

    def digest(self, weights: np.ndarray) -> str:
        """Of the flat weights that decide the features."""
        return digest(weights[self.network.layout.shared_size :])


def frozen_backbone(network: Network) -> Backbone | None:
    """None unless a trial pass shows that kept features would give the very same logits."""
    modules = [name.split(".")[:-1] for name in network.layout.trained]
    levels = takewhile(lambda level: len(set(level)) == 1, zip(*modules, strict=False))
    path = [level[0] for level in levels]
    if not path or network.layout.statistics:
        return None
    head = network.model.get_submodule(".".join(path))
    calls: list[tuple[Any, ...]] = []
    outputs: list[Any] = []
    side, device = network.spec.image_size, network.device
    network.train(PROBE_IMAGES)
    before = _random_state(device)
    with (
        head.register_forward_pre_hook(
            lambda _, args, kwargs: calls.append((args, kwargs, _random_state(device))),
            with_kwargs=True,
        ),
        head.register_forward_hook(lambda _, args, output: outputs.append(output)),
    ):
        logits = network.logits(torch.zeros(PROBE_IMAGES, 3, side, side, device=device))
    if len(calls) != 1 or outputs[0] is not logits:
        return None
    args, kwargs, after = calls[0]
    if len(args) != 1 or kwargs or not isinstance(features := args[0], Tensor):
        return None
    is_fixed = after.equal(before) and not features.requires_grad  # no dropout, no tied weights
    is_small = len(features) == PROBE_IMAGES and features[0].numel() <= MAX_FEATURES
    return Backbone(network, head) if is_fixed and is_small else None


def _random_state(device: torch.device) -> Tensor:
    return torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()


@dataclass
class Examiner:
    """Evaluates the network on the same images round after round."""

    network: Network
    backbone: Backbone | None
    batches: Callable[[], Iterable[tuple[Tensor, Tensor]]]
    _kept: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    _kept_for: str = ""

    def evaluate(self, weights: np.ndarray) -> Evaluation:
        """`weights` are those that the network has loaded."""
        if not (backbone := self.backbone):
            return self.network.evaluate(self.batches())
        if self._kept_for != (frozen := backbone.digest(weights)):
            self.network.model.eval()
            labels = [labels for _, labels in self.batches()]
            features = backbone.features(
                weights, lambda: (images for images, _ in self.batches()), self.network.logits
            )
            by_batch = features.to(self.network.device).split(list(map(len, labels)))
            self._kept = list(zip(by_batch, labels, strict=True))
            self._kept_for = frozen
        return self.network.evaluate(self._kept, backbone.head)
