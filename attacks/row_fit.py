"""How much of a layer's weight gradient a set of candidate inputs leaves unexplained.

Each row of the gradient is a combination of the layer's input patches. The coefficients are
unknown, so they are fitted, by ridge regression on the row's shared entries.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from attacks.target import Observed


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


class RowFit:
    def __init__(self, observed: Observed, iterations: int):
        rows, mask = observed.values.flatten(1), observed.mask.flatten(1)
        rows = rows / rows.abs().max()  # a FedAvg change can be near 1e-7, and squares underflow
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
        self.iterations = iterations
        self._coefficients: Tensor | None = None

    def __call__(self, inputs: Tensor, ridge: float) -> Tensor:
        """The log of the unexplained share, for patches of shape (starts, positions, width)."""
        inputs = inputs * self.scale
        inputs = inputs * (inputs.square().sum(2).mean(1) + 1e-20).rsqrt()[:, None, None]
        with torch.no_grad():
            coefficients, residual = self._solve(inputs, ridge * self.shared)
            left = residual.square().sum((1, 2))
            left += ridge * self.shared * coefficients.square().sum((1, 2))
            # At the optimum the coefficients' own dependence on the inputs drops out.
            slope = coefficients.mT @ residual * (-2 / left)[:, None, None]
        linear = (slope * inputs).sum((1, 2))
        return (left / len(self.rows)).log() + (linear - linear.detach())

    def _solve(self, inputs: Tensor, ridge: float) -> tuple[Tensor, Tensor]:
        """A few conjugate-gradient steps from the last call's answer, for all rows at once.

        Every row has its own mask, but the unmasked Gram matrix preconditions them all, which
        is some twenty times cheaper than factorising one for each.
        """
        gram = self.shared * inputs @ inputs.mT
        gram.diagonal(dim1=1, dim2=2).add_(ridge)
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
            curvature = moved.square().sum(2) + ridge * direction.square().sum(2)
            length = size / (curvature[..., None] + 1e-30)
            fitted, residual = fitted + length * direction, residual - length * moved
        self._coefficients = fitted
        return fitted, residual
