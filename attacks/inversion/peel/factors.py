"""Splitting a convolution's weight gradient into the layer's input and its output's gradient.

The weight gradient is `slopes @ patches(inputs).T`. Many pairs of matrices have that product, but
in only one do neighbouring patches overlap and is no input negative. Alternating least squares
on the shared entries finds it.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from flrsp.attacks.inversion.peel.least_squares import Damping, MaskedSystem
from flrsp.attacks.target import Observed
from flrsp.attacks.tools.hooks import patches
from flrsp.attacks.tools.linear_algebra import balance

# These were found by trial on test photographs.
MOMENTUM = 0.8
DAMPING = 0.1
"""Times the share that is still unexplained, which acts as noise."""
FIRST_DAMPINGS = (0.03, 0.01, 0.003)
"""For the first fits of the inputs, to slopes that were predicted."""
LAST_DAMPING = 0.01
"""For the inputs of a layer whose slopes cannot be fitted again."""
SHRINK = 0.2
"""Inputs are lowered by so many times the noise. A blurred copy of them explains the gradient
nearly as well, and this favours the sharp one."""
EXACT = 1e-7
"""An unexplained share at which a ReLU's zeros can be told from its small values."""


class Factors(NamedTuple):
    inputs: Tensor
    slopes: Tensor
    """The gradient at the layer's output."""
    unexplained: float

    def scaled_to(self, ours: Tensor, right: Tensor) -> "Factors":
        """The product leaves the scale open. `ours` grows with the slopes and should be `right`."""
        scale = ours.norm() / right.norm()
        if not 0 < scale < math.inf:
            return self
        return Factors(self.inputs * scale, self.slopes / scale, self.unexplained)


class Factoring:
    """Inside, a feature map is a matrix: a row for each channel that carries a signal, and a
    column for each position of each image."""

    def __init__(self, layer: nn.Conv2d, observed: Observed, shape: torch.Size):
        values, mask = (tensor.flatten(2) for tensor in observed)
        self.shape, self.positions = shape, shape.numel() // shape[1]
        self.outputs, self.channels = values.any(2).any(1), values.any(2).any(0)
        values, mask = (t[self.outputs][:, self.channels] for t in (values, mask))
        self.by_output, self.by_channel = balance(values, mask)
        values = values / self.by_output[:, None, None] / self.by_channel[:, None]
        self.shared = mask.mean(1)
        """For each output channel and tap."""
        self.for_slopes = MaskedSystem(values.flatten(1), mask.flatten(1))
        values, mask = (tensor.permute(1, 2, 0).flatten(1) for tensor in (values, mask))
        self.for_inputs = MaskedSystem(values, mask, positive=True)
        numbers = torch.arange(1, self.positions + 1).view(shape[0], 1, *shape[2:]).to(values)
        self.taps = patches(layer, numbers).long().T.contiguous()
        """The position that each tap of the kernel reads for each output. 0 is the padding."""

    def from_inputs(self, guess: Tensor, schedule: Iterator[float]) -> Factors:
        """From noise or a rough guess. How loud each of its channels is does not matter."""
        found = F.normalize(_matrix(guess)[self.channels], eps=1e-30)
        fitted = found.new_zeros(len(self.by_output), self.taps.shape[1])
        return self._alternate(found, fitted, 1.0, schedule, is_near=False)

    def from_slopes(self, slopes: Tensor, schedule: Iterator[float]) -> Factors:
        """From a prediction of the slopes, which also sets their scale."""
        fitted = self._slope_rows(slopes)
        found, unexplained = fitted.new_zeros(len(self.by_channel), self.positions), 1.0
        for damping in FIRST_DAMPINGS:
            found, unexplained = self._fit_inputs(found, fitted, Damping(damping, True))
            found = found.clamp(min=0)
        factors = self._alternate(found, fitted, unexplained, schedule, is_near=True)
        return factors.scaled_to(factors.slopes, slopes)

    def inputs_for(self, slopes: Tensor) -> Tensor:
        """Where there are too few equations to doubt the slopes. What they leave open of a channel
        stays near its mean."""
        fitted = self._slope_rows(slopes)
        found = fitted.new_zeros(len(self.by_channel), self.positions)
        found, _ = self._fit_inputs(found, fitted, Damping(FIRST_DAMPINGS[0], True))
        found = found.mean(1, keepdim=True).expand_as(found)
        for _ in range(3):
            found, _ = self._fit_inputs(found, fitted, Damping(LAST_DAMPING, True), steps=10)
            found = found.clamp(min=0)
        return self._input_map(found)

    def _alternate(
        self,
        found: Tensor,
        fitted: Tensor,
        unexplained: float,
        schedule: Iterator[float],
        is_near: bool,
    ) -> Factors:
        before = found
        for _ in schedule:
            ahead, before = (found + MOMENTUM * (found - before)).clamp(min=0), found
            earlier = unexplained
            fitted, unexplained = self._fit_slopes(
                ahead, fitted, Damping(DAMPING * unexplained, is_near)
            )
            found, _ = self._fit_inputs(ahead, fitted, Damping(DAMPING * unexplained, is_near))
            if is_near and unexplained > earlier:  # the momentum has overshot
                before = found.clamp(min=0)
            if is_near:
                found -= SHRINK * (unexplained * found.square().mean(1, keepdim=True)).sqrt()
            found = found.clamp(min=0)
            if unexplained < EXACT:
                break
        slopes = self._feature_map(fitted * self.by_output[:, None], self.outputs)
        return Factors(self._input_map(found), slopes, unexplained)

    def _slope_rows(self, slopes: Tensor) -> Tensor:
        return _matrix(slopes)[self.outputs] / self.by_output[:, None]

    def _input_map(self, found: Tensor) -> Tensor:
        return self._feature_map(found * self.by_channel[:, None], self.channels).view(self.shape)

    def _patches(self, inputs: Tensor) -> Tensor:
        return F.pad(inputs, (1, 0))[:, self.taps].flatten(0, 1)

    def _fit_slopes(self, inputs: Tensor, slopes: Tensor, damping: Damping) -> tuple[Tensor, float]:
        patches = self._patches(inputs)
        overlaps = F.pad(inputs.T @ inputs, (1, 0, 1, 0))
        gram = torch.stack([overlaps[tap][:, tap] for tap in self.taps]).sum(0) * self.shared.mean()
        forward, backward = (lambda rows: rows @ patches.T), (lambda rows: rows @ patches)
        return self.for_slopes.improve(slopes, forward, backward, gram, damping)

    def _fit_inputs(
        self, inputs: Tensor, slopes: Tensor, damping: Damping, steps: int = 2
    ) -> tuple[Tensor, float]:
        gram = inputs.new_zeros(2 * [1 + self.positions])
        overlaps = slopes.T * self.shared.T[:, None] @ slopes
        gram.index_put_((self.taps[:, :, None], self.taps[:, None]), overlaps, accumulate=True)

        def forward(rows: Tensor) -> Tensor:
            return (self._patches(rows) @ slopes.T).view(len(rows), -1)

        def backward(rows: Tensor) -> Tensor:
            patches = (rows.view(-1, len(slopes)) @ slopes).view(len(rows), -1)
            padded = rows.new_zeros(len(rows), 1 + self.positions)
            return padded.index_add_(1, self.taps.flatten(), patches)[:, 1:]

        return self.for_inputs.improve(inputs, forward, backward, gram[1:, 1:], damping, steps)

    def _feature_map(self, rows: Tensor, alive: Tensor) -> Tensor:
        whole = rows.new_zeros(len(alive), rows.shape[1])
        whole[alive] = rows
        return whole.view(len(alive), self.shape[0], -1).transpose(0, 1).contiguous()


def _matrix(feature_map: Tensor) -> Tensor:
    return feature_map.transpose(0, 1).flatten(1)
