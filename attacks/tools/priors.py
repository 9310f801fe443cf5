"""What an attacker assumes of any photograph: neighbouring pixels and channels are alike."""

import math

import torch
from torch import Tensor


class Smoothing:
    """A symmetric linear filter that turns white noise into image-like noise of unit variance.

    Frequency f, in half cycles across the image, is scaled by (1 + (f / knee)²) ** -decay, and
    `grey` is the share of each channel that is replaced by the channels' mean.
    """

    def __init__(self, like: Tensor, decay: float, knee: float, grey: float):
        channels, side = like.shape[-3], like.shape[-1]
        index = torch.arange(side).to(like)
        cosines = torch.cos(math.pi * (index[:, None] + 0.5) * index / side)
        self.cosines = cosines / cosines.norm(dim=0)
        gains = (1 + (index[:, None] ** 2 + index**2) / knee**2) ** -decay
        mixed = (1 - grey) ** 2 + grey * (2 - grey) / channels
        self.gains, self.grey = gains / (mixed * gains.square().mean()).sqrt(), grey

    def __call__(self, images: Tensor) -> Tensor:
        images = images.lerp(images.mean(-3, keepdim=True), self.grey)
        spectrum = self.cosines.T @ images @ self.cosines
        return self.cosines @ (spectrum * self.gains) @ self.cosines.T


def total_variation(images: Tensor, colour_weight: float = 1.0) -> Tensor:
    """The mean edge strength of each image. Edges in colour count `colour_weight` times."""
    grey = images.mean(-3, keepdim=True)
    weighted = grey + colour_weight * (images - grey)
    edges = (weighted.diff(dim=axis).square().mean(-3) for axis in (-2, -1))
    down, across = ((edge + 1e-4).sqrt().mean((-2, -1)) for edge in edges)
    return down + across
