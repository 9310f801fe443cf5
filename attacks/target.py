"""A capture made ready for attacks: the model on a device, and the update by tensor name."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from flrsp.captures.capture import Broadcast, Capture
from flrsp.errors import BadInputError
from flrsp.model.batchnorm import uses_batch_statistics
from flrsp.model.build import build
from flrsp.model.network import Network
from flrsp.model.pixels import preprocess
from flrsp.rounding import ceil_div
from flrsp.tensors import as_tensor

NORMAL_EVENNESS = 0.8
"""The mean size of normal values over their root mean square. A gradient's are less even."""


def rebuild(sent: Broadcast, device: torch.device) -> Network:
    """A private copy of the global model, so that nothing an attack does reaches the capture."""
    model = sent.factory() if sent.factory else build(sent.model)
    found = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
    expected = sent.layout.shapes
    parameters = dict(model.named_parameters())
    for name in (*expected, *parameters):
        if found.get(name) != expected.get(name):
            raise BadInputError(
                f"The capture was made with another model: its tensor {name} has shape "
                f"{expected.get(name)}, and that of {sent.model.name} has {found.get(name)}."
            )
    network = Network(model, sent.model, sent.layout, device)
    network.load(sent.weights)
    return network


class Observed(NamedTuple):
    values: Tensor
    """Zero where withheld."""
    mask: Tensor
    """1.0 where shared. It comes from the bitmap, never from the values."""


class Target:
    def __init__(self, capture: Capture, device: torch.device):
        self.capture, self.device = capture, device
        self.recipe, self.layout = capture.sent.recipe, capture.sent.layout
        self.network = rebuild(capture.sent, device)
        self.model = self.network.model.requires_grad_(False)
        self.images = capture.update.examples
        """How many images the client says went into the update."""
        self.shape = (self.recipe.channels, self.recipe.side, self.recipe.side)
        self.values = as_tensor(capture.update.dense()).to(device)
        self.mask = as_tensor(capture.update.mask()).to(device)
        self.is_masked = len(capture.update.values) < capture.update.size
        batches = ceil_div(self.images, self.recipe.batch_size)
        self.steps = 1 if self.recipe.kind == "gradient" else batches * self.recipe.epochs
        self.batch_statistics = uses_batch_statistics(
            self.recipe.batchnorm, min(self.images, self.recipe.batch_size)
        )
        self.model.eval()

    @property
    def has_signal(self) -> bool:
        return bool(self.layers) and bool(self.values[: self.layout.trained_size].any())

    def model_input(self, images: Tensor) -> Tensor:
        """Images in [0, 1], normalised and resized as the clients do it."""
        return preprocess(images, self.network.spec)

    def shares(self, name: str) -> bool:
        """Whether the update holds a signal about this trained tensor."""
        return name in self.layout.trained and bool(self.layout.view(self.values, name).any())

    def is_levelled(self, name: str) -> bool:
        """Whether an optimiser like Adam has brought the tensor's entries to about one size."""
        sizes = self.layout.view(self.values, name).abs()
        sizes = sizes / sizes.max()
        evenness = sizes.sum() / (sizes.square().sum() * sizes.count_nonzero()).sqrt()
        return self.recipe.kind == "change" and bool(evenness > NORMAL_EVENNESS)

    def gradient(self, name: str, mask_aware: bool = True) -> Observed:
        """The update's part for one tensor, pointing uphill like a gradient.

        A mask-blind attacker takes every entry for shared, and so the withheld ones for zeros.
        """
        values, mask = (self.layout.view(flat, name) for flat in (self.values, self.mask))
        sign = 1 if self.recipe.kind == "gradient" else -1
        return Observed(sign * values, mask.float() if mask_aware else torch.ones_like(values))

    @cached_property
    def layers(self) -> dict[str, tuple[nn.Module, torch.Size]]:
        """Convolutions and linear layers in the order they run, with the input one image gives."""
        names: dict[nn.Module, str] = {
            m: n for n, m in self.model.named_modules() if isinstance(m, nn.Conv2d | nn.Linear)
        }
        found: dict[str, tuple[nn.Module, torch.Size]] = {}

        def note(layer: nn.Module, inputs: Tensor) -> None:
            found.setdefault(names[layer], (layer, inputs.shape))

        with watching(names, note), torch.no_grad():
            self.network.logits(torch.zeros(1, *self.shape, device=self.device))
        return found


@contextmanager
def watching(layers: Iterable[nn.Module], note: Callable[[Any, Tensor], None]) -> Iterator[None]:
    """Call `note` with each layer and its input, before the layer runs."""
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(lambda m, args: note(m, args[0])))
        yield
