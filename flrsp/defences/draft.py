"""An update while the defences work on it."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor

from flrsp.errors import BadInputError
from flrsp.model.layout import Layout
from flrsp.rounding import ceil_div
from flrsp.updates.codes import Codes
from flrsp.updates.update import Update, select


@dataclass(frozen=True)
class Draft:
    values: Tensor
    """The flat float32 vector, on the client's device: trained tensors, then running statistics."""
    layout: Layout
    """`layout.view(values, name)` is one tensor of it."""
    shared: Tensor | None = None
    """True where a coordinate will leave. None while all will."""
    bits: int | None = None
    """If set, the trained values that leave are rounded to so many bits."""

    @property
    def trained(self) -> Tensor:
        """The part of `values` without the running statistics."""
        return self.values[: self.layout.trained_size]

    def with_trained(self, values: Tensor) -> Self:
        """The draft with other values in place of `trained`."""
        if values.shape != self.trained.shape:
            raise BadInputError(f"with_trained takes {len(self.trained):,} values in one row.")
        statistics = self.values[self.layout.trained_size :]
        return replace(self, values=torch.cat([values.detach().to(self.values), statistics]))

    def keeping(self, kept: Tensor) -> Self:
        """The draft with every coordinate withheld at which `kept` is False.

        `kept` is as long as `values`, or as `trained`, which leaves the statistics as they are.
        """
        if kept.dtype != torch.bool or kept.shape not in (self.values.shape, self.trained.shape):
            raise BadInputError("keeping takes one boolean for each of values, or of trained.")
        if len(kept) < len(self.values):
            kept = torch.cat([kept, kept.new_ones(len(self.values) - len(kept))])
        kept = kept.to(self.values.device)
        return replace(self, shared=kept if self.shared is None else self.shared & kept)

    def finish(self, examples: int, generator: np.random.Generator) -> Update:
        """Copy out what is shared, and nothing else. `generator` decides how values round."""
        shared = self.shared
        if shared is None:
            shared = torch.ones_like(self.values, dtype=torch.bool)
        copy_out = _select_on_gpu if self.values.is_cuda else _select_on_cpu
        values, bitmap = copy_out(self.values.detach(), shared)
        codes = None
        if self.bits:  # statistics stay exact: a coarse change could make a variance negative
            trained = len(values) - int(shared[self.layout.trained_size :].sum())
            codes = Codes.of(values[:trained], self.bits, generator)
            values[:trained] = codes.values()
        return Update(values, bitmap, len(self.values), examples, codes)


class Defence(Protocol):
    """One step of the chain. It takes its randomness from `generator`, so that runs repeat."""

    def __call__(self, draft: Draft, generator: np.random.Generator, /) -> Draft: ...


def _select_on_cpu(vector: Tensor, shared: Tensor) -> tuple[np.ndarray, np.ndarray]:
    return select(vector.numpy(), shared.numpy()), np.packbits(shared.numpy())


def _select_on_gpu(vector: Tensor, shared: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The values and the bitmap leave the GPU in one copy."""
    padded = shared.new_zeros(8 * ceil_div(len(shared), 8))
    padded[: len(shared)] = shared
    bits = torch.tensor([128, 64, 32, 16, 8, 4, 2, 1], dtype=torch.uint8, device=vector.device)
    bitmap = (padded.view(-1, 8) * bits).sum(1, dtype=torch.uint8)
    packed = torch.cat([vector[shared].view(torch.uint8), bitmap])
    host = torch.empty(len(packed), dtype=torch.uint8, pin_memory=True).copy_(packed).numpy()
    return host[: -len(bitmap)].view(np.float32), host[-len(bitmap) :]
