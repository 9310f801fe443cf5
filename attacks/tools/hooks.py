"""Running candidate images through the model the way the client ran its own."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from flrsp.attacks.target import Target, watching


def patches(layer: nn.Module, inputs: Tensor) -> Tensor:
    """The vectors that the layer's weight rows multiply, one a row, image after image."""
    if not isinstance(layer, nn.Conv2d):
        return inputs.reshape(-1, inputs.shape[-1])
    (height, width), (top, left) = layer.kernel_size, map(int, layer.padding)
    padded = F.pad(inputs, (left, left, top, top))
    windows = padded.unfold(2, height, layer.stride[0]).unfold(3, width, layer.stride[1])
    return windows.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(0, 2)


def has_patches(layer: nn.Module) -> bool:
    """Whether `patches` describes this layer."""
    if not isinstance(layer, nn.Conv2d):
        return isinstance(layer, nn.Linear)
    plain = type(layer).forward is nn.Conv2d.forward and layer.padding_mode == "zeros"
    return (
        plain
        and layer.groups == 1
        and layer.dilation == (1, 1)
        and not isinstance(layer.padding, str)
    )


def is_pooled(layer: nn.Module, inputs: torch.Size) -> bool:
    """Whether it is a 1 x 1 convolution of a single position, as in squeeze-and-excitation."""
    return isinstance(layer, nn.Conv2d) and layer.kernel_size == (1, 1) == tuple(inputs[2:])


class _EnoughError(Exception):
    """Ends a forward pass at the last layer of interest."""


def feature_maps(target: Target, layers: list[nn.Module], images: Tensor) -> list[Tensor]:
    """What each layer is given. The pass ends at the last of them."""
    seen: dict[nn.Module, Tensor] = {}

    def note(layer: nn.Module, inputs: Tensor) -> None:
        seen.setdefault(layer, inputs)
        if len(seen) == len(layers):
            raise _EnoughError

    with watching(layers, note), suppress(_EnoughError):
        target.network.logits(images)
    return [seen[layer] for layer in layers]


def output_of(target: Target, module: nn.Module, images: Tensor) -> Tensor:
    """The pass ends there."""
    seen: list[Tensor] = []

    def note(module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        seen.append(output)
        raise _EnoughError

    with module.register_forward_hook(note), suppress(_EnoughError):
        target.network.logits(images)
    return seen[0]


def layer_inputs(target: Target, layers: list[nn.Module], images: Tensor) -> list[Tensor]:
    """Each layer's input patches, of shape (starts, positions, width)."""
    maps = feature_maps(target, layers, images.flatten(0, 1))
    return [
        patches(*pair).unflatten(0, (len(images), -1)) for pair in zip(layers, maps, strict=True)
    ]


@contextmanager
def client_batchnorm(target: Target, batches: int = 1) -> Iterator[None]:
    """Normalise with batch statistics if the client did, for `batches` stacked batches apart.

    The model stays in evaluation mode, so no stored statistic changes: each input is mapped so
    that the stored statistics turn it into what training mode would give.
    """

    def standardise(layer: nn.BatchNorm2d, inputs: tuple[Tensor]) -> Tensor | None:
        if layer.running_mean is None or layer.running_var is None:
            return None
        (x,) = inputs
        apart = x.unflatten(0, (batches, -1)).transpose(0, 1).flatten(1, 2)
        scale = (layer.running_var + layer.eps).sqrt().repeat(batches)
        shift = layer.running_mean.repeat(batches)
        mapped = F.batch_norm(apart, None, None, scale, shift, training=True, eps=layer.eps)
        return mapped.unflatten(1, (batches, -1)).transpose(0, 1).flatten(0, 1)

    with ExitStack() as hooks:
        for name, layer in target.network.batchnorms.items():
            if target.batch_statistics and f"{name}.running_mean" in target.layout.statistics:
                hooks.enter_context(layer.register_forward_pre_hook(standardise))
        yield


class ReplacedRelu(TorchFunctionMode):
    """In its `with` block, `replacement` runs for every ReLU, however the model spells it."""

    SPELLINGS = (F.relu, torch.relu, torch.relu_, Tensor.relu, Tensor.relu_)

    def __init__(self, replacement: Callable[[Tensor], Tensor]):
        super().__init__()
        self.replacement = replacement

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in self.SPELLINGS:
            return self.replacement(args[0])
        return func(*args, **(kwargs or {}))


class SoftPooling:
    """Lets gradients reach the entries that lose a max-pool. The forward values stay exact.

    Without it a pixel that starts too low never learns that it should have won.
    """

    def __init__(self) -> None:
        self.temperature = 1.0

    def anneal(self, done: float) -> None:
        self.temperature = 0.5 * (1 - done) + 0.02

    @contextmanager
    def applied(self, model: nn.Module) -> Iterator[None]:
        with ExitStack() as hooks:
            for layer in model.modules():
                if isinstance(layer, nn.MaxPool2d):
                    hooks.enter_context(layer.register_forward_hook(self._soften))
            yield

    def _soften(self, pool: nn.MaxPool2d, inputs: tuple[Tensor], exact: Tensor) -> Tensor:
        (x,) = inputs
        size = x.detach().square().mean((2, 3), keepdim=True).sqrt() + 1e-6
        scaled = (x - x.detach().amax((2, 3), keepdim=True)) / (size * self.temperature)
        weights = scaled.clamp(min=-60).exp()
        pooled = F.avg_pool2d(weights, pool.kernel_size, pool.stride, pool.padding, pool.ceil_mode)
        soft = pooled.log() * size * self.temperature
        return exact.detach() + (soft - soft.detach())
