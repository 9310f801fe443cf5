"""Moving pictures downhill so that their coarse structure settles first."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from flrsp.attacks.tools.priors import Smoothing


class Descent:
    """Adam with smoothed steps. Each picture has one second moment, so the smoothing survives."""

    def __init__(
        self,
        images: Tensor,
        smooth: Smoothing,
        lr: float,
        generator: torch.Generator | None = None,
        noise: float = 0,
        tiles: int = 1,
    ):
        """`noise`, a share of a step, shakes the pictures out of shallow minima. With `tiles`, so
        many parts across a picture each have their own second moment."""
        self.images, self.smooth, self.lr, self.noise = images, smooth, lr, noise
        self.generator = generator
        self.momentum, self.power = (
            torch.zeros_like(images),
            torch.zeros_like(images[..., :1, :, :]),
        )
        self.tiles, self.steps = tiles, 0

    def step(self, slope: Tensor, done: float) -> None:
        """Move the pictures in place. Steps shrink as `done` rises from 0 to 1."""
        self.steps += 1
        slope = self.smooth(slope.nan_to_num(0, 0, 0))
        self.momentum.lerp_(slope, 0.1)
        power = slope.square().mean(-3, keepdim=True).flatten(0, -4)
        power = F.interpolate(F.adaptive_avg_pool2d(power, self.tiles), power.shape[-2:])
        self.power.lerp_(power.view_as(self.power), 0.01)
        move = self.momentum / (1 - 0.9**self.steps)
        move *= (self.power / (1 - 0.99**self.steps) + 1e-20).rsqrt()
        if self.noise:
            move += self.noise * torch.empty_like(move).normal_(generator=self.generator)
        self.images -= self.lr * annealed(done) * self.smooth(move)
        self.images.clamp_(0, 1)


def annealed(done: float) -> float:
    return (1 + math.cos(math.pi * done)) / 2
