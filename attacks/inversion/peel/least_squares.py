"""Many least-squares problems that differ only in their values and in which of those are shared."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

LEAST_DAMPING = 1e-5
"""What keeps a Cholesky factor sound in float32."""


class Damping(NamedTuple):
    weight: float
    """Of a ridge, as a share of the mean curvature."""
    is_near: bool
    """Near the answer, the ridge holds the unknowns where they are. Far from it, the ridge pulls
    them to zero, so that what was fitted to noise is forgotten."""


class MaskedSystem:
    """One problem for each row: `forward(unknowns)` should equal `values` where `mask` is 1."""

    def __init__(self, values: Tensor, mask: Tensor, positive: bool = False):
        self.values, self.mask, self.positive = values, mask, positive
        self.power = values.square().sum()

    def improve(
        self,
        unknowns: Tensor,
        forward: Callable[[Tensor], Tensor],
        backward: Callable[[Tensor], Tensor],
        gram: Tensor,
        damping: Damping,
        steps: int = 2,
    ) -> tuple[Tensor, float]:
        """Better unknowns, and the share of the values that they leave unexplained.

        `gram` is the mean of the rows' Gram matrices, and preconditions them all. Near the
        answer, a positive unknown that is at zero and would go lower stays there.
        """
        ridge = (damping.weight + LEAST_DAMPING) * gram.diagonal().mean() + 1e-30
        gram.diagonal().add_(ridge)
        inverse = torch.linalg.inv_ex(gram)[0]
        residual = self.values - self.mask * forward(unknowns)
        direction = torch.zeros_like(unknowns)
        centre = unknowns if damping.is_near else direction
        free, previous = torch.ones_like(unknowns), torch.ones_like(unknowns[:, :1])
        for number in range(steps):
            downhill = backward(residual) - ridge * (unknowns - centre)
            if self.positive and damping.is_near and number == 0:
                free = ((unknowns > 0) | (downhill > 0)).float()
            step = (downhill * free) @ inverse * free
            size = (downhill * step).sum(1, keepdim=True)
            direction, previous = step + size / previous * direction, size + 1e-30
            moved = forward(direction) * self.mask
            curvature = moved.square().sum(1) + ridge * direction.square().sum(1)
            length = size / (curvature[:, None] + 1e-30)
            unknowns, residual = unknowns + length * direction, residual - length * moved
        return unknowns, float(residual.square().sum() / self.power)
