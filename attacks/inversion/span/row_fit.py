"""How much of a layer's weight gradient a set of candidate inputs leaves unexplained.

Each row of the gradient is a combination of the layer's input patches. The coefficients are
unknown, so they are fitted, by ridge regression on the row's shared entries.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from flrsp.attacks.target import Observed


class RowFit:
    def __init__(
        self, observed: Observed, iterations: int, ridge: float, is_levelled: bool = False
    ):
        rows, mask = observed.values.flatten(1), observed.mask.flatten(1)
        rows = rows / rows.abs().max()  # a FedAvg change can be near 1e-7, and squares underflow
        self.is_levelled = is_levelled
        self._variance: Tensor | None = None
        alive = rows.square().sum(1) > 0
        rows, self.mask = F.normalize(rows[alive], dim=1, eps=1e-30), mask[alive]
        # Quiet input channels say as much as loud ones once all are brought to one scale.
        by_channel = (len(rows), observed.values.shape[1], -1)
        energy = rows.square().view(by_channel).sum((0, 2))
        energy /= self.mask.view(by_channel).sum((0, 2)).clamp(min=1)
        self.scale = (
            (energy / energy.mean() + 0.05).rsqrt().repeat_interleave(rows.shape[1] // len(energy))
        )
        self.rows = F.normalize(rows * self.scale, dim=1)
        self.shared = self.mask.mean().item()
        self.iterations, self.ridge = iterations, ridge
        self._unexplained = torch.ones(1, 1, 1, device=rows.device)
        self._coefficients: Tensor | None = None

    def __call__(self, inputs: Tensor) -> Tensor:
        """The log of the unexplained share, for patches of shape (starts, positions, width)."""
        inputs = inputs * self.scale * (self._levelling(inputs) if self.is_levelled else 1)
        inputs = inputs * (inputs.square().sum(2).mean(1) + 1e-20).rsqrt()[:, None, None]
        with torch.no_grad():
            # What is still unexplained acts as noise, so the ridge shrinks as the fit improves.
            ridge = self.shared * (self.ridge * self._unexplained).clamp(min=1e-5)
            coefficients, residual = self._solve(inputs, ridge)
            left = residual.square().sum((1, 2)) + (ridge * coefficients.square()).sum((1, 2))
            self._unexplained = (left / self.rows.square().sum())[:, None, None]
            # At the optimum the coefficients' own dependence on the inputs drops out.
            slope = coefficients.mT @ residual * (-2 / left)[:, None, None]
        linear = (slope * inputs).sum((1, 2))
        return self._unexplained.flatten().log() + (linear - linear.detach())

    @torch.no_grad()
    def _levelling(self, inputs: Tensor) -> Tensor:
        """Adam divides each entry by its usual size, and so each column by about the deviation of
        its input. The candidates' own inputs estimate that."""
        variance = inputs.var(1, keepdim=True, correction=0)
        self._variance = variance if self._variance is None else self._variance.lerp(variance, 0.05)
        return (self._variance / (self._variance.mean() + 1e-30) + 0.05).rsqrt()

    def _solve(self, inputs: Tensor, ridge: Tensor) -> tuple[Tensor, Tensor]:
        """A few conjugate-gradient steps from the last call's answer, for all rows at once.

        Every row has its own mask, but the unmasked Gram matrix preconditions them all, which
        is some twenty times cheaper than factorising one for each.
        """
        gram = self.shared * inputs @ inputs.mT
        gram.diagonal(dim1=1, dim2=2).add_(ridge[..., 0])
        factor = torch.linalg.cholesky_ex(gram)[0]
        identity = torch.eye(gram.shape[1], device=gram.device).expand_as(gram)
        root = torch.linalg.solve_triangular(factor, identity, upper=False)
        inverse = root.mT @ root
        fitted = self._coefficients
        if fitted is None or self.shared == 1:
            fitted = self.rows @ inputs.mT @ inverse
        residual = self.rows - (fitted @ inputs) * self.mask
        direction, previous = torch.zeros_like(fitted), torch.ones_like(fitted[..., :1])
        for _ in range(self.iterations if self.shared < 1 else 0):
            downhill = residual @ inputs.mT - ridge * fitted
            step = downhill @ inverse
            size = (downhill * step).sum(2, keepdim=True)
            direction, previous = step + size / previous * direction, size + 1e-30
            moved = (direction @ inputs) * self.mask
            curvature = moved.square().sum(2) + ridge[..., 0] * direction.square().sum(2)
            length = size / (curvature[..., None] + 1e-30)
            fitted, residual = fitted + length * direction, residual - length * moved
        self._coefficients = fitted
        return fitted, residual
