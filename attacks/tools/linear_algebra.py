"""Linear algebra for filling in withheld values."""

from collections.abc import Callable

import torch
from torch import Tensor


def conjugate_gradient(
    operator: Callable[[Tensor], Tensor], target: Tensor, start: Tensor, steps: int
) -> Tensor:
    """Move from `start` towards the solution of operator(x) = target."""
    solution, residual = start, target - operator(start)
    direction, size = residual, residual.square().sum()
    for _ in range(steps):
        moved = operator(direction)
        length = size / ((direction * moved).sum() + 1e-30)
        solution, residual = solution + length * direction, residual - length * moved
        size, previous = residual.square().sum(), size
        direction = residual + size / (previous + 1e-30) * direction
    return solution


def principal_components(samples: Tensor) -> tuple[Tensor, Tensor]:
    """The second moments of the rows, largest first, and their directions as columns."""
    power, basis = torch.linalg.eigh(samples.T @ samples / len(samples))
    return power.flip(0).clamp(min=0), basis.flip(1)


def posterior(
    observed: Tensor, mask: Tensor, factors: Tensor, noise: Tensor
) -> tuple[Tensor, Tensor]:
    """For rows `factors @ z + noise` with standard normal z, seen where `mask` is 1: each row's
    expected z, and the Cholesky factor of its precision."""
    weighted = factors / noise
    precision = torch.cat([(weighted.T * rows[:, None]) @ factors for rows in mask.split(32)])
    precision.diagonal(dim1=1, dim2=2).add_(1)
    root = torch.linalg.cholesky_ex(precision)[0]
    return torch.cholesky_solve((observed @ weighted)[..., None], root)[..., 0], root


def balance(values: Tensor, mask: Tensor, floor: float = 0) -> tuple[Tensor, Tensor]:
    """Divisors for the first two axes of (rows, columns, more), which bring the shared values of
    every row and column to one size. `floor` is the share of the mean power added to each."""
    largest = values.abs().max()  # a FedAvg change can be near 1e-7, and squares underflow
    power, counts = (values / largest).double().square().sum(2), mask.sum(2)
    rows, columns = torch.ones_like(power[:, 0]), torch.ones_like(power[0])
    for _ in range(3):
        rows = power @ (1 / columns) / counts.sum(1).clamp(min=1)
        rows += floor * rows.mean()
        columns = (1 / rows) @ power / counts.sum(0).clamp(min=1)
        columns += floor * columns.mean()
    return largest * rows.sqrt().float(), columns.sqrt().float()
