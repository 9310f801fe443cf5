"""How far a candidate's gradient is from an update, with every direction given an equal say.

A few directions hold most of a gradient's power, and nearly any image matches those. What tells
images apart is in the quiet ones. Plain whitening would smear the withheld entries over the
shared ones, so each row is whitened on its own shared entries.
"""

import torch
from torch import Tensor

from flrsp.attacks.target import Observed
from flrsp.attacks.tools.linear_algebra import balance

# These were found by trial on test images.
LOUD_DIRECTIONS = 24
COMPLETION_STEPS = 8
QUIETEST = 0.05
"""Of the mean power, added to each row's and column's so that a silent one is not blown up."""


class Whitening:
    """For one tensor, seen as a matrix. `wanted` is the update's own part, whitened."""

    def __init__(self, observed: Observed, both_sides: bool = True):
        values, mask = (tensor.flatten(1) for tensor in observed)
        rows, columns = balance(values[..., None], mask[..., None], QUIETEST)
        self.weights, self.shared = mask / rows[:, None] / columns, mask.sum().item()
        self._sides: list[_Side] = []
        if count := min(LOUD_DIRECTIONS, min(values.shape) // 4):
            left, right = _loud_directions(values * self.weights, mask, count)
            self._sides = [_Side(mask, right), _Side(mask.T, left)][: 1 + both_sides]
        self.wanted = self(values)
        self._power = self.wanted.square().sum()

    def __call__(self, gradient: Tensor) -> Tensor:
        matrix = gradient.reshape(self.weights.shape) * self.weights
        for side in self._sides:
            matrix = side(matrix).T
        return matrix

    def unexplained(self, gradient: Tensor) -> Tensor:
        return (self(gradient) - self.wanted).square().sum() / self._power


class _Side:
    """Whitens rows whose covariance is I + factors @ factors.T, each on its shared entries."""

    def __init__(self, mask: Tensor, factors: Tensor):
        self.mask, self.factors = mask, factors
        products = (factors[:, :, None] * factors[:, None]).flatten(1)
        power, basis = torch.linalg.eigh((mask @ products).unflatten(1, (factors.shape[1], -1)))
        power = power.clamp(min=1e-6)
        self.removed = basis * ((1 - (1 + power).rsqrt()) / power)[:, None] @ basis.mT

    def __call__(self, rows: Tensor) -> Tensor:
        loud = ((rows @ self.factors)[:, None] @ self.removed)[:, 0]
        return rows - self.mask * (loud @ self.factors.T)


def _loud_directions(values: Tensor, mask: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The leading left and right singular vectors of a matrix with withheld entries, each as long
    as its deviation is beside that of the rest."""
    filled = values / mask.mean()
    right = torch.randn(count, values.shape[1], generator=torch.Generator().manual_seed(0)).to(
        values
    )
    for _ in range(COMPLETION_STEPS):
        left = torch.linalg.qr(filled @ right.T).Q
        right = left.T @ filled
        rest = values - mask * (left @ right)
        filled = left @ right + rest / mask.mean().clamp(min=2 / 3)  # a longer step can diverge
    turn, sizes, right = torch.linalg.svd(right, full_matrices=False)
    sizes /= (rest.square().sum() / mask.sum() + 1e-3).sqrt()
    return left @ turn * sizes / values.shape[1] ** 0.5, right.T * sizes / len(values) ** 0.5
