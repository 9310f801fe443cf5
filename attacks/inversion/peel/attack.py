"""The peeling attack: recover a ReLU net's feature maps, then the picture that gives them.

It suits one large picture. There the span attack's descent gets lost, but each step here is nearly
linear, and the feature maps say where everything lies.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from flrsp.attacks.base import Cost, InversionAttack
from flrsp.attacks.inversion.peel.chain import Chain
from flrsp.attacks.target import Target
from flrsp.attacks.tools.descent import Descent
from flrsp.attacks.tools.hooks import SoftPooling, feature_maps
from flrsp.attacks.tools.priors import Smoothing, total_variation
from flrsp.attacks.work import Work

SMALL_INPUT = 64
"""Up to so many pixels across, the span attack finds its way."""
FEWEST_LINKS = 3
SMALLEST_MAP = 3
"""Across the last feature map. On a smaller one, patches hardly overlap."""
GREY = 0.45
"""The mean of ImageNet's pixels."""
TILES = 14
QUIETEST = 0.3
"""Of the mean power, added to every direction's. The quietest are mostly error."""


@dataclass(frozen=True)
class Peel(InversionAttack):
    """The defaults were found by trial on test photographs."""

    name: ClassVar[str] = "peel"
    steps: int = 2000
    lr: float = 0.06
    first_smoothness: float = 8
    last_smoothness: float = 1
    anchor: float = 10
    """Holds the mean colour near grey at first. The features say little about it, and a picture
    that drifts into white or black stays there."""

    def applies(self, target: Target) -> bool:
        if target.images > 1 or target.steps > 1 or not target.has_signal:
            return False
        links = Chain(target).links if target.network.spec.image_size > SMALL_INPUT else []
        if len(links) < FEWEST_LINKS or target.is_levelled(f"{links[0].name}.weight"):
            return False
        return links[0].output.shape[-1] >= SMALLEST_MAP

    def cost(self, target: Target) -> Cost:
        return Cost(share=40)  # far the strongest, where it applies

    def reconstruct(self, target: Target, work: Work) -> Tensor:
        chain = Chain(target)
        distance, earliest = _Distance(chain.solve(work)), chain.links[-1].layer
        image = torch.empty(1, *target.shape, device=target.device)
        image.normal_(GREY, 0.01, generator=torch.Generator(target.device).manual_seed(0))
        smooth, pooling = Smoothing(image, decay=0.55, knee=4, grey=0.5), SoftPooling()
        descent = Descent(image, smooth, self.lr, tiles=TILES)
        with pooling.applied(target.model):
            for done in work.progress(self.steps):
                pooling.anneal(done)
                guess = image.detach().requires_grad_()
                loss = distance(feature_maps(target, [earliest], guess)[0])
                smoothness = self.first_smoothness * (1 - done) + self.last_smoothness * done
                loss = loss + smoothness * total_variation(guess, 3).mean()
                drift = (guess.mean((2, 3)) - GREY).square().mean()
                loss = loss + self.anchor * (1 - done) ** 2 * drift
                descent.step(torch.autograd.grad(loss, guess)[0], done)
        return image


class _Distance:
    """The log of the distance from a feature map, once its channels are made equally loud and
    nearly uncorrelated."""

    def __init__(self, wanted: Tensor):
        self.wanted = wanted.nan_to_num(0, 0, 0)[0].flatten(1)
        size = self.wanted.square().mean(1, keepdim=True).sqrt()
        size += 0.1 * size.mean() + 1e-20
        moments = (self.wanted / size) @ (self.wanted / size).T / self.wanted.shape[1]
        moments.diagonal().add_(QUIETEST * moments.diagonal().mean() + 1e-6)
        self.whiten = torch.linalg.inv_ex(torch.linalg.cholesky_ex(moments)[0])[0] / size.T

    def __call__(self, features: Tensor) -> Tensor:
        return (self.whiten @ (features[0].flatten(1) - self.wanted)).square().mean().log()
