"""The front attack, for small pictures on nets whose first layers are too narrow for `span`."""

import math
from dataclasses import dataclass
from itertools import groupby
from typing import ClassVar

import torch
from torch import Tensor

from flrsp.attacks.base import Cost, InversionAttack
from flrsp.attacks.inversion.front.cut import Cut, cuts
from flrsp.attacks.inversion.front.fit import FrontFit
from flrsp.attacks.inversion.span.layers import choose_layers
from flrsp.attacks.target import Target
from flrsp.attacks.tools.descent import Descent
from flrsp.attacks.tools.passes import halfway
from flrsp.attacks.tools.priors import Smoothing
from flrsp.attacks.work import Work

MOST_IMAGES, LARGEST_INPUT = 8, 64
EARLY = 4
"""Where the span attack can use a layer with no more than so many before it, it is the stronger."""


@dataclass(frozen=True)
class Front(InversionAttack):
    """The defaults were found by trial on CIFAR-10's test images."""

    name: ClassVar[str] = "front"
    steps: int = 2000
    restarts: int = 1
    surplus: float = 6
    """Shared values before the cut, for each unknown."""
    lr: float = 0.03
    slopes_lr: float = 0.05
    noise: float = 0.3
    first_smoothness: float = 1.5
    last_smoothness: float = 0.2

    def applies(self, target: Target) -> bool:
        if target.images > MOST_IMAGES or target.network.spec.image_size > LARGEST_INPUT:
            return False
        span_is_early = set(choose_layers(target)[1]) & set(list(target.layers)[: EARLY + 1])
        return not span_is_early and self._cut(target) is not None

    def cost(self, target: Target) -> Cost:
        return Cost(share=12)

    def reconstruct(self, target: Target, work: Work) -> Tensor:
        cut = self._cut(target)
        assert cut is not None
        fit, generator = FrontFit(target, cut), torch.Generator(target.device).manual_seed(0)
        fit.weights = {name: shared**0.5 for name, shared in fit.weights.items()}
        found: list[tuple[float, Tensor]] = []
        with halfway(target):
            for _ in range(1 + self.restarts):
                images = torch.empty(target.images, *target.shape, device=target.device)
                images.normal_(0.5, 0.05, generator=generator)
                steps = self.slopes_lr * _usual_slopes(fit, images, generator)
                smooth = Smoothing(images, decay=0.25, knee=3, grey=0.5)
                descent = Descent(images, smooth, self.lr, generator, self.noise)
                before = work.spent
                loss = fit.descend(descent, steps, self._smoothness, work.progress(self.steps))
                found.append((loss if math.isfinite(loss) else math.inf, images))
                if work.left < work.spent - before:
                    break
        return min(found, key=lambda start: start[0])[1]

    def _smoothness(self, done: float) -> float:
        return self.first_smoothness * (1 - done) + self.last_smoothness * done

    def _cut(self, target: Target) -> Cut | None:
        """The earliest end of a stage with enough shared values before it, or else the last."""
        cut = None
        for _, stage in groupby(cuts(target), key=lambda each: each.shape):
            *_, cut = stage
            shared = sum(target.gradient(name).mask.sum().item() for name in cut.tensors)
            unknowns = target.images * (math.prod(target.shape) + cut.shape.numel())
            if shared >= self.surplus * unknowns:
                break
        return cut


def _usual_slopes(fit: FrontFit, images: Tensor, generator: torch.Generator) -> Tensor:
    """For each channel at the cut, how large slopes must be to give gradients of the update's size.
    Normalisation makes channels differ by orders of magnitude."""

    def noise(shape: torch.Size) -> Tensor:
        return torch.randn(shape, generator=generator, device=images.device)

    def whitened(slopes: Tensor) -> list[Tensor]:
        pairs = zip(fit.parts.values(), fit.gradients(probes, slopes), strict=True)
        return [part(gradient) / part.wanted.norm() for part, gradient in pairs]

    smooth = Smoothing(images, decay=0.75, knee=1.7, grey=0.8)
    probes = (0.5 + 0.25 * smooth(noise(images.shape))).clamp(0, 1)
    slopes = noise(torch.Size((len(images), *fit.cut.shape))).requires_grad_()
    response = torch.stack([(part * noise(part.shape)).sum() for part in whitened(slopes)]).sum()
    (effect,) = torch.autograd.grad(response, slopes)
    effect = effect / effect.abs().max()
    channel = 1 + max(range(effect.dim() - 1), key=lambda axis: fit.cut.shape[axis])
    power = effect.square().mean([axis for axis in range(effect.dim()) if axis != channel], True)
    sizes = (power + 1e-3 * power.mean()).rsqrt()
    return sizes / torch.stack([part.norm() for part in whitened(sizes * slopes)]).median().detach()
