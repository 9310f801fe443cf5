"""The span attack: find images whose layer inputs span the rows of the weight gradients.

It needs no label, no backward pass through the loss and no second derivative. A layer informs
while images x positions stays below the number of shared entries in one of its rows.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from flrsp.attacks.base import Cost, InversionAttack
from flrsp.attacks.inversion.span.alignment import likeliest_shift
from flrsp.attacks.inversion.span.layers import DOMINANT, choose_layers, is_large, placing_layers
from flrsp.attacks.inversion.span.null_space import null_space_guess
from flrsp.attacks.inversion.span.row_fit import RowFit
from flrsp.attacks.target import Target
from flrsp.attacks.tools.descent import Descent
from flrsp.attacks.tools.hooks import (
    SoftPooling,
    client_batchnorm,
    layer_inputs,
)
from flrsp.attacks.tools.passes import halfway
from flrsp.attacks.tools.priors import Smoothing, total_variation
from flrsp.attacks.work import Work

STARTS_ON_A_GPU = 8
"""Which it runs side by side in about the time of one."""
FRESH_EVERY = 3
"""Where a picture may have drifted, every third start is fresh; the others move the best one."""
SETTLING_STEPS = 8
"""At the end of the schedule, where nothing moves, so that the ridge settles for a given image."""
PLACED = 0.6
"""Where in its schedule a descent begins if the picture's tiles are in place already."""
PLACING_SHARE = 0.7
"""Of the work that is left. The layers that place tiles lie deep."""
AGREEMENT = 0.05
"""Two starts found the same image if their pixels differ by less, in the root mean square."""


@dataclass(frozen=True)
class Span(InversionAttack):
    """The defaults were found by trial on CIFAR-10's test images."""

    name: ClassVar[str] = "span"
    mask_aware: bool = True
    steps: int = 400
    """In the first start. Each restart takes twice as many as the one before."""
    restarts: int = 12
    lr: float = 0.05
    noise: float = 0.3
    first_smoothness: float = 1.5
    last_smoothness: float = 0.2
    ridge: float = 0.2
    iterations: int = 4

    def applies(self, target: Target) -> bool:
        _, layers = choose_layers(target)
        return bool(layers)

    def cost(self, target: Target) -> Cost:
        return Cost(share=6 if self.mask_aware else 1)  # mask-blind, it is only for comparison

    def reconstruct(self, target: Target, work: Work) -> Tensor:
        """Restart until two starts agree or the work is spent, and keep the lowest loss."""
        count, names = choose_layers(target)
        starts = STARTS_ON_A_GPU if target.device.type == "cuda" and count <= DOMINANT else 1
        generator = torch.Generator(target.device).manual_seed(0)
        found: list[tuple[float, Tensor]] = []
        steps = self.steps * round(math.sqrt(count))
        with halfway(target):
            if count == 1 and (guess := null_space_guess(target)) is not None:
                at_rest = iter([1.0] * SETTLING_STEPS)
                loss = self._descend(target, names, guess[None], at_rest, generator)
                found.append((loss.item(), guess))
            placing = placing_layers(target) if count == 1 else []
            may_drift = count == 1 and is_large(target) and not placing
            share = 1 / FRESH_EVERY if may_drift else 1
            for attempt in range(1 + self.restarts):
                before = work.spent
                images = torch.empty(starts, count, *target.shape, device=target.device)
                images.normal_(0.5, 0.05, generator=generator)
                is_fresh = attempt % FRESH_EVERY == 0
                if may_drift and not is_fresh:
                    images[0] = likeliest_shift(target, names[0], found[0][1], self.mask_aware)
                if placing:
                    left = work.left / work.seconds if work.seconds else 0
                    schedule = work.progress(steps, PLACING_SHARE * left)
                    self._descend(target, placing, images, schedule, generator)
                    schedule = (PLACED + (1 - PLACED) * done for done in work.progress(steps))
                else:
                    schedule = work.progress(steps, share)
                losses = self._descend(target, names, images, schedule, generator)
                found += zip(losses.nan_to_num(math.inf).tolist(), images, strict=True)
                found.sort(key=lambda start: start[0])
                steps, took = 2 * steps, work.spent - before
                # A moved picture needs only polishing, so half a start's work is still of use.
                worthwhile = took / 2 if may_drift else took
                if work.left < worthwhile or _agree(found):
                    break
        return found[0][1].nan_to_num(0.5)

    def _descend(
        self,
        target: Target,
        names: list[str],
        images: Tensor,
        schedule: Iterator[float],
        generator: torch.Generator,
    ) -> Tensor:
        """Move `images` downhill in place, each start on its own, and return the starts' losses.

        Steps are smoothed and noisy, and the prior fades, so that coarse structure
        settles first and shallow minima are left behind.
        """
        layers = [target.layers[name][0] for name in names]
        fits = [
            RowFit(
                target.gradient(n, self.mask_aware),
                self.iterations,
                self.ridge,
                target.is_levelled(n),
            )
            for n in (f"{name}.weight" for name in names)
        ]
        weight = 3 if is_large(target) else 1  # each edge is a smaller part of a large image
        smooth, pooling = Smoothing(images, decay=0.25, knee=3, grey=0.5), SoftPooling()
        descent = Descent(images, smooth, self.lr, generator, self.noise)
        with client_batchnorm(target, len(images)), pooling.applied(target.model):
            for done in schedule:
                pooling.anneal(done)
                guess = images.detach().requires_grad_()
                inputs = layer_inputs(target, layers, guess)
                losses = torch.stack([f(x) for f, x in zip(fits, inputs, strict=True)]).mean(0)
                prior = (
                    self.first_smoothness * (1 - done) + self.last_smoothness * done
                ) * total_variation(guess, 3).mean(1)
                descent.step(torch.autograd.grad((losses + weight * prior).sum(), guess)[0], done)
        return losses.detach()


def _agree(found: list[tuple[float, Tensor]]) -> bool:
    """Whether the two best starts found the same images, in whatever order."""
    if len(found) < 2:
        return False
    best, second = (images.flatten(1) for _, images in found[:2])
    return bool(torch.cdist(best, second).amin(1).max() < AGREEMENT * math.sqrt(best.shape[1]))
