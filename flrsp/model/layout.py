"""Where each of a model's tensors lies in one flat vector."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import accumulate
from typing import Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from flrsp.errors import BadInputError, nearest

Flat = TypeVar("Flat", Tensor, np.ndarray)
Shapes = dict[str, tuple[int, ...]]
MAX_VALUES = 500_000_000


@dataclass(frozen=True)
class Layout:
    """The vector holds `trained`, then `statistics`, then `fixed` tensors.

    An update covers the first two. Integer tensors, such as BatchNorm's counters, are in none.
    """

    trained: Shapes
    statistics: Shapes
    fixed: Shapes

    @classmethod
    def of(cls, model: nn.Module, frozen: Sequence[str] = (), batchnorm: str = "train") -> Self:
        stored = model.state_dict().keys()
        parameters = _shapes(model.named_parameters())
        buffers = _shapes(pair for pair in model.named_buffers() if pair[0] in stored)
        tensors = parameters | buffers
        held = _matching(frozen, list(tensors))
        trained = {name: shape for name, shape in parameters.items() if name not in held}
        statistics = {
            name: shape
            for name, shape in buffers.items()
            if batchnorm == "train" and name not in held and is_statistic(name)
        }
        if not trained:
            raise BadInputError(f"frozen={','.join(frozen)} leaves nothing to train.")
        shared = trained | statistics
        layout = cls(trained, statistics, {n: s for n, s in tensors.items() if n not in shared})
        if layout.size > MAX_VALUES:
            raise BadInputError(
                f"The model has {layout.size:,} values; the limit is {MAX_VALUES:,}."
            )
        return layout

    @cached_property
    def shapes(self) -> Shapes:
        return self.trained | self.statistics | self.fixed

    @cached_property
    def slices(self) -> dict[str, slice]:
        ends = list(accumulate(map(math.prod, self.shapes.values()), initial=0))
        return {name: slice(ends[i], ends[i + 1]) for i, name in enumerate(self.shapes)}

    @cached_property
    def trained_size(self) -> int:
        return sum(map(math.prod, self.trained.values()))

    @cached_property
    def shared_size(self) -> int:
        return self.trained_size + sum(map(math.prod, self.statistics.values()))

    @cached_property
    def size(self) -> int:
        return self.shared_size + sum(map(math.prod, self.fixed.values()))

    def view(self, flat: Flat, name: str) -> Flat:
        return flat[self.slices[name]].reshape(self.shapes[name])

    def flatten(self, tensors: Mapping[str, Tensor]) -> Tensor:
        return torch.cat([tensors[name].detach().reshape(-1).float() for name in self.shapes])

    def bind(self, model: nn.Module) -> Tensor:
        """Make the model's tensors views of one vector, and return it: one copy then loads all."""
        tensors = model.state_dict(keep_vars=True)
        flat = self.flatten(tensors)
        for name in self.shapes:
            tensors[name].data = self.view(flat, name)
            tensors[name].requires_grad_(name in self.trained)
        return flat


def is_statistic(name: str) -> bool:
    return name.rpartition(".")[2] in ("running_mean", "running_var")


def _shapes(tensors: Iterable[tuple[str, Tensor]]) -> Shapes:
    return {name: tuple(tensor.shape) for name, tensor in tensors if tensor.is_floating_point()}


def _matching(patterns: Sequence[str], names: list[str]) -> set[str]:
    """The names that `patterns` select, later patterns overriding earlier ones."""
    selected: set[str] = set()
    for pattern in patterns:
        glob = pattern.removeprefix("!")
        hits = {name for name in names if fnmatchcase(name, glob) or fnmatchcase(name, f"{glob}.*")}
        if not hits:
            raise BadInputError(f"frozen: no tensor matches '{glob}'. {nearest(glob, names)}")
        selected = selected - hits if pattern.startswith("!") else selected | hits
    return selected
