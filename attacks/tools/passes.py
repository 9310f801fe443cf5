"""Running many images through the model, at its own weights or at others."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.func import functional_call

from flrsp.attacks.target import Target
from flrsp.attacks.tools.hooks import client_batchnorm
from flrsp.rounding import ceil_div

BATCH = 32


def in_batches(values: Tensor) -> tuple[Tensor, ...]:
    """Of nearly equal size, so that none is too small for batch statistics."""
    return values.tensor_split(ceil_div(len(values), BATCH))


def moved(target: Target, step: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: target.layout.view(target.network.weights, name) + step[name] for name in step}


@torch.no_grad()
def logits_of(target: Target, images: Tensor, weights: dict[str, Tensor]) -> Tensor:
    """With `weights` in place of the model's own tensors of those names."""
    with client_batchnorm(target):
        inputs = map(target.model_input, in_batches(images))
        return torch.cat([functional_call(target.model, weights, batch) for batch in inputs])


@contextmanager
def halfway(target: Target) -> Iterator[None]:
    """Local steps saw weights between the old and the new ones, so use the middle."""
    trained = target.layout.trained_size
    if target.steps > 1:
        target.network.weights[:trained] += 0.5 * target.values[:trained]
    try:
        yield
    finally:
        target.network.load(target.capture.sent.weights)


@contextmanager
def trainable(target: Target, names: list[str]) -> Iterator[list[Tensor]]:
    """The model's tensors of these names, for which gradients are tracked meanwhile."""
    try:
        yield [target.model.get_parameter(name).requires_grad_() for name in names]
    finally:
        target.model.requires_grad_(False)
