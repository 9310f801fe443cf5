"""Where to cut a model, so that the layers before the cut say enough about the pictures."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import nn

from flrsp.attacks.target import Target
from flrsp.attacks.tools.hooks import is_pooled, output_of


@dataclass(frozen=True)
class Cut:
    block: nn.Module
    """The last that is run."""
    tensors: list[str]
    """The shared weights up to there."""
    shape: torch.Size
    """Of the block's output for one image."""


def cuts(target: Target) -> Iterator[Cut]:
    """After each block, in the order in which they run."""
    blocks = {layer: block for block in _blocks(target.model) for layer in block.modules()}
    layers, tensors = list(target.layers.items()), []
    blank = torch.zeros(1, *target.shape, device=target.device)
    for (name, (layer, shape)), (_, (following, _)) in pairwise(layers):
        if target.shares(f"{name}.weight") and not is_pooled(layer, shape):
            tensors.append(f"{name}.weight")
        if tensors and blocks[layer] is not blocks[following]:
            output = output_of(target, blocks[layer], blank)
            if isinstance(output, torch.Tensor):
                yield Cut(blocks[layer], list(tensors), output.shape[1:])


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    """Only lists are opened: inside any other module, a skip connection may pass the cut by."""
    for child in module.children():
        yield from _blocks(child) if isinstance(child, nn.Sequential | nn.ModuleList) else [child]
