"""The client's backward pass through a ReLU net, replayed without its images.

One image is normalised with stored statistics, so everything between two ReLUs is linear.
The pass then needs only to know which units of each ReLU were active.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor, nn

from flrsp.attacks.target import Target
from flrsp.attacks.tools.hooks import ReplacedRelu, has_patches


@dataclass
class Relu:
    before: Tensor
    after: Tensor
    active: Tensor | None = None
    slope: Tensor | None = None
    """The gradient at its input, once that is known."""

    def backward(self, slope: Tensor) -> Tensor:
        if self.slope is not None:
            return self.slope
        return slope if self.active is None else slope * self.active


@dataclass(frozen=True)
class Link:
    """A convolution that reads one ReLU and feeds the next."""

    name: str
    layer: nn.Conv2d
    output: Tensor
    reads: Relu
    feeds: Relu

    @cached_property
    def gain(self) -> Tensor:
        """By which the convolution's output is multiplied on its way to the ReLU."""
        ones = torch.ones_like(self.feeds.before)
        return torch.autograd.grad(self.feeds.before, self.output, ones, retain_graph=True)[0]

    def slope_at_relu(self, slopes: Tensor) -> Tensor:
        """Given the gradient at the convolution's output, and perhaps further channels."""
        own = slopes[:, : self.layer.out_channels].view_as(self.gain)
        return (own / self.gain).nan_to_num(0, 0, 0)


class BackwardPass:
    def __init__(self, target: Target):
        self.links: list[Link] = []
        """In the order in which they run."""
        self.biases: dict[str, str] = {}
        """For a link, the name of the bias that is added to its output."""
        self._relus: list[Relu] = []
        self._waiting: list[Callable[[Relu], Link]] = []
        self._latest: tuple[str, Tensor] | None = None
        layers = target.layers
        blank = torch.zeros(1, *target.shape, device=target.device, requires_grad=True)
        with ExitStack() as hooks, ReplacedRelu(self._relu):
            for name, (layer, _) in layers.items():
                if isinstance(layer, nn.Conv2d) and has_patches(layer):
                    hooks.enter_context(layer.register_forward_hook(partial(self._note, name)))
            for name, layer in target.network.batchnorms.items():
                hooks.enter_context(layer.register_forward_pre_hook(partial(self._note_bias, name)))
            target.network.logits(blank)

    def predict(self, link: Link) -> Tensor:
        """The gradient at the link's output, from those that are known after it."""
        last = next(relu for relu in reversed(self._relus) if relu.slope is not None)
        return torch.autograd.grad(
            last.before, link.output, last.slope, retain_graph=True, materialize_grads=True
        )[0]

    def _relu(self, inputs: Tensor) -> Tensor:
        before = inputs.clone()
        relu = Relu(before, before - before.detach())  # zeros, through which gradients pass
        relu.after.register_hook(relu.backward)
        self.links += [make(relu) for make in self._waiting]
        self._relus.append(relu)
        self._waiting = []
        return relu.after

    def _note(self, name: str, layer: nn.Conv2d, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        for relu in self._relus:
            if relu.after is inputs[0]:
                self._waiting.append(partial(Link, name, layer, output, relu))
        self.biases[name] = f"{name}.bias"
        self._latest = name, output.clone()  # the next operation may work in place
        return self._latest[1]

    def _note_bias(self, name: str, layer: nn.Module, inputs: tuple[Tensor]) -> None:
        if self._latest and self._latest[1] is inputs[0]:
            self.biases[self._latest[0]] = f"{name}.bias"
