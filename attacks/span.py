"""The span attack: find images whose layer inputs span the rows of the weight gradients.

It needs no label, no backward pass through the loss and no second derivative. A layer informs
while images x positions stays below the number of shared entries in one of its rows.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from flrsp.attacks.alignment import likeliest_shift
from flrsp.attacks.base import progress
from flrsp.attacks.forward import SoftPooling, client_batchnorm, has_patches, layer_inputs, patches
from flrsp.attacks.null_space import null_space_guess
from flrsp.attacks.priors import Smoothing, total_variation
from flrsp.attacks.row_fit import RowFit
from flrsp.attacks.target import Target


@dataclass(frozen=True)
class Span:
    name: ClassVar[str] = "span"
    mask_aware: bool = True
    all_up_to: int = 12
    """Of a larger update, only the `dominant` images that weigh most in it are sought."""
    dominant: int = 8
    layers: tuple[int, int] = (6, 4)
    """For one image, and for several."""
    per_stage: int = 4
    """Of layers with equally many positions. Coarser stages pull a start out of local minima."""
    load: float = 0.7
    """The most positions a layer may have for each shared entry of a row."""
    steps: int = 400
    """In the first start. Each restart takes twice as many as the one before."""
    restarts: int = 12
    lr: float = 0.05
    noise: float = 0.3
    smoothness: tuple[float, float] = (1.5, 0.2)
    ridge: float = 0.2
    iterations: int = 4

    def effort(self, target: Target) -> float:
        return (6.0 if self.mask_aware else 1.0) if self.choose(target)[1] else 0.0

    def reconstruct(self, target: Target, seconds: float) -> Tensor:
        """Restart until two starts agree or time is up, and keep the one with the lowest loss."""
        deadline = time.monotonic() + seconds
        count, names = self.choose(target)
        starts = 8 if target.device.type == "cuda" and count <= self.dominant else 1
        generator = torch.Generator(target.device).manual_seed(0)
        found: list[tuple[float, Tensor]] = []
        steps = self.steps * round(math.sqrt(count))
        with _halfway(target):
            if count == 1 and (guess := null_space_guess(target)) is not None:
                at_rest = iter([1.0] * 8)  # lets the ridge settle, and moves nothing
                loss = self._descend(target, names, guess[None], at_rest, generator)
                found.append((loss.item(), guess))
            may_drift = count == 1 and _is_large(target)
            for attempt in range(1 + self.restarts):
                began = time.monotonic()
                images = torch.empty(starts, count, *target.shape, device=target.device)
                images.normal_(0.5, 0.05, generator=generator)
                if may_drift and attempt % 3:
                    images[0] = likeliest_shift(target, names[0], found[0][1], self.mask_aware)
                allowed = min(deadline - began, seconds / 3 if may_drift else seconds)
                schedule = progress(steps, allowed)
                losses = self._descend(target, names, images, schedule, generator)
                found += zip(losses.nan_to_num(math.inf).tolist(), images, strict=True)
                found.sort(key=lambda start: start[0])
                steps, now = 2 * steps, time.monotonic()
                if deadline - now < (now - began) / (1 + may_drift) or _agree(found):
                    break
        return found[0][1].nan_to_num(0.5)

    def choose(self, target: Target) -> tuple[int, list[str]]:
        """How many images to seek, and the earliest layers that inform about so many."""
        loads, positions = {}, {}
        for name, (layer, shape) in target.layers.items():
            if has_patches(layer) and target.shares(f"{name}.weight"):
                reached = patches(layer, torch.ones(shape))  # some taps only ever see padding
                shared = target.gradient(f"{name}.weight").mask.mean().item()
                positions[name] = len(reached)
                loads[name] = len(reached) / (shared * reached.any(0).sum().item())
        count = target.images if target.images <= self.all_up_to else self.dominant
        if loads:
            count = max(min(count, int(self.load / min(loads.values()))), min(count, 2))
        informative = [name for name in loads if count * loads[name] <= self.load]
        if count == 1 and _is_large(target):  # layers with few positions are far quicker to fit
            informative = [name for name in informative if loads[name] <= 0.25] or informative
        stages = defaultdict(list)
        for name in informative[: 3 * self.per_stage]:  # deeper ones cost more than they tell
            stages[positions[name]].append(name)
        chosen = {name for stage in stages.values() for name in stage[: self.per_stage]}
        return count, [name for name in loads if name in chosen][: self.layers[count > 1]]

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
            RowFit(target.gradient(f"{n}.weight", self.mask_aware), self.iterations, self.ridge)
            for n in names
        ]
        weight = 3 if _is_large(target) else 1  # each edge is a smaller part of a large image
        smooth, pooling = Smoothing(images, decay=0.25, knee=3, grey=0.5), SoftPooling()
        momentum, power = torch.zeros_like(images), torch.zeros_like(images[..., :1, :1, :1])
        with client_batchnorm(target, len(images)), pooling.applied(target.model):
            for step, done in enumerate(schedule, 1):
                pooling.temperature = 0.5 * (1 - done) + 0.02
                guess = images.detach().requires_grad_()
                inputs = layer_inputs(target, layers, guess)
                losses = torch.stack([f(x) for f, x in zip(fits, inputs, strict=True)]).mean(0)
                prior = (
                    self.smoothness[0] * (1 - done) + self.smoothness[1] * done
                ) * total_variation(guess, 3).mean(1)
                slope = smooth(torch.autograd.grad((losses + weight * prior).sum(), guess)[0])
                momentum.lerp_(slope, 0.1)
                power.lerp_(slope.square().mean((2, 3, 4), keepdim=True), 0.01)
                move = momentum / (1 - 0.9**step) * (power / (1 - 0.99**step) + 1e-20).rsqrt()
                move += self.noise * torch.empty_like(move).normal_(generator=generator)
                images -= self.lr * (1 + math.cos(math.pi * done)) / 2 * smooth(move)
                images.clamp_(0, 1)
        return losses.detach()


def _is_large(target: Target) -> bool:
    return target.shape[-1] > 32


def _agree(found: list[tuple[float, Tensor]]) -> bool:
    """Whether the two best starts found the same images, in whatever order."""
    if len(found) < 2:
        return False
    best, second = (images.flatten(1) for _, images in found[:2])
    return bool(torch.cdist(best, second).amin(1).max() < 0.05 * math.sqrt(best.shape[1]))


@contextmanager
def _halfway(target: Target) -> Iterator[None]:
    """Local steps saw weights between the old and the new ones, so use the middle."""
    trained = target.layout.trained_size
    if target.steps > 1:
        target.network.weights[:trained] += 0.5 * target.values[:trained]
    try:
        yield
    finally:
        target.network.load(target.capture.sent.weights)
