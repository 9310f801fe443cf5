"""In which directions ordinary images push each layer's weights.

A layer's gradient is its output gradients times its inputs, so the second moments of those two
describe it (K-FAC: Martens and Grosse, ICML 2015).
"""

from contextlib import ExitStack
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from flrsp.attacks.target import Target
from flrsp.attacks.tools.hooks import client_batchnorm, has_patches, patches

WIDEST = 2400
"""Inputs or outputs of a layer. It admits a ResNet's third stage; decomposing costs its cube."""
MOST_POSITIONS = 2048
"""Of one batch in one layer. On a large picture, neighbouring positions add little."""


@dataclass
class Moments:
    columns: Tensor
    """Those of the flattened weight that were seen with an input. On a feature map of 1 x 1, eight
    of a kernel's nine positions only ever see the padding."""
    inputs: Tensor
    outputs: Tensor


class Curvature:
    """The moments of every layer that shares its weight and is not too wide."""

    def __init__(self, target: Target):
        self.target, self._generator = target, torch.Generator().manual_seed(0)
        self.layers: dict[str, nn.Module] = {}
        self.moments: dict[str, Moments] = {}
        for name, (layer, shape) in target.layers.items():
            if has_patches(layer) and target.shares(f"{name}.weight"):
                columns = patches(layer, torch.ones(shape)).any(0).nonzero()[:, 0]
                widths = len(columns), target.layout.shapes[f"{name}.weight"][0]
                if max(widths) <= WIDEST:
                    zeros = (torch.zeros(width, width, device=target.device) for width in widths)
                    self.layers[name] = layer
                    self.moments[name] = Moments(columns.to(target.device), *zeros)

    def add(self, images: Tensor, labels: Tensor) -> None:
        seen: dict[nn.Module, tuple[Tensor, Tensor]] = {}

        def note(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
            seen[layer] = inputs[0].detach(), output
            return output.clone()  # the next operation may work in place

        with ExitStack() as hooks, client_batchnorm(self.target):
            for layer in self.layers.values():
                hooks.enter_context(layer.register_forward_hook(note))
            logits = self.target.network.logits(images.clone().requires_grad_())
        outputs = [seen[layer][1] for layer in self.layers.values()]
        loss = F.cross_entropy(logits, labels, reduction="sum")
        slopes = torch.autograd.grad(loss, outputs, materialize_grads=True)
        for (name, layer), slope in zip(self.layers.items(), slopes, strict=True):
            moments = self.moments[name]
            rows = (slope.movedim(1, -1) if isinstance(layer, nn.Conv2d) else slope).flatten(0, -2)
            some = torch.randperm(len(rows), generator=self._generator)[:MOST_POSITIONS]
            inputs, rows = patches(layer, seen[layer][0])[some][:, moments.columns], rows[some]
            moments.inputs += inputs.T @ inputs
            moments.outputs += rows.T @ rows
