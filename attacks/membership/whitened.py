"""Does a candidate's gradient point along the update, in the directions that are its own?

Most of any gradient is what all images of its kind share, and says nothing about who was there.
Whitening each layer turns that down, and what is peculiar to single images up.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from flrsp.attacks.base import Candidates, Cost, MembershipAttack
from flrsp.attacks.target import Target
from flrsp.attacks.tools.curvature import Curvature, Moments
from flrsp.attacks.tools.passes import BATCH, halfway, in_batches, logits_of, moved
from flrsp.attacks.work import Work

AT_A_TIME, LARGE_SIDE = 128, 128
"""Candidates that one step adds to the moments, which is enough to be of use. Above that side, one
batch has as many positions."""
MOMENTS_SHARE = 0.3
"""Of the work, at the most. The rest goes to views."""
STEP = 5e-4
"""Of the weights' norm: short enough to measure a slope, and far above float32's rounding."""
VIEWS = [(0, 0, False), (0, 0, True), (1, 1, False), (-1, -1, True), (-1, 1, False), (1, -1, True)]
"""Shifts down and across in sixteenths of the side, and mirroring. More views found no more."""
VIEWS_OF = {"none": 1, "flip": 2}
"""With any other augmentation, or an unknown one, all of them are tried."""


@dataclass(frozen=True)
class Whitened(MembershipAttack):
    """The defaults were found by trial on runs with another seed than those in the docs."""

    name: ClassVar[str] = "whitened"
    damping: float = 0.15
    """Added to each direction's variance, as a share of their mean."""
    surprise: float = 0.3
    """A score is scaled by this power of the candidate's error, since an image that the model
    already knows leaves little trace."""
    sharpness: float = 2.0
    """From near 0, which averages the views, towards taking the best one."""

    def applies(self, target: Target) -> bool:
        return target.has_signal and bool(Curvature(target).layers)

    def cost(self, target: Target) -> Cost:
        return Cost(share=3)

    def score(self, target: Target, candidates: Candidates, work: Work) -> Tensor:
        views = VIEWS[: VIEWS_OF.get(target.recipe.settings.get("augment", ""))]
        with halfway(target):
            step = self._step(target, candidates, work)
            uphill = moved(target, step)
            downhill = moved(target, {name: -change for name, change in step.items()})
            scores = []
            for _, view in zip(work.progress(len(views)), views, strict=False):
                images = _view(candidates.images, *view)
                above, below = (logits_of(target, images, at) for at in (uphill, downhill))
                scores.append(self._agreement(above, below, candidates.labels))
        table = torch.stack(scores)
        return (self.sharpness * table / (table.std() + 1e-30)).logsumexp(0).float()

    def _step(self, target: Target, candidates: Candidates, work: Work) -> dict[str, Tensor]:
        """A short step along the whitened update."""
        curvature = Curvature(target)
        is_large = target.network.spec.image_size > LARGE_SIDE
        parts = torch.arange(len(candidates.labels)).split(BATCH if is_large else AT_A_TIME)
        for _, part in zip(work.progress(len(parts), MOMENTS_SHARE), parts, strict=False):
            for batch in in_batches(part):
                curvature.add(candidates.images[batch], candidates.labels[batch])
        direction = {
            f"{name}.weight": self._whiten(target.gradient(f"{name}.weight").values, moments)
            for name, moments in curvature.moments.items()
        }
        length = torch.stack([part.norm() for part in direction.values()]).norm() + 1e-30
        weights = [target.layout.view(target.network.weights, name) for name in direction]
        size = torch.stack([weight.norm() for weight in weights]).norm()
        return {name: part * (STEP * size / length) for name, part in direction.items()}

    def _whiten(self, update: Tensor, moments: Moments) -> Tensor:
        """Scaled so that every layer's scores of non-members spread alike."""
        direction = torch.zeros_like(update).flatten(1)
        if not (moments.inputs.any() and moments.outputs.any()):  # a branch that is switched off
            return direction.view_as(update)
        left, right = self._whitener(moments.outputs), self._whitener(moments.inputs)
        white = left.T @ update.flatten(1)[:, moments.columns] @ right
        # What still stands out is a few dominant images, which would drown all the others.
        rows, strengths, columns = torch.linalg.svd(white, full_matrices=False)
        white = (rows * strengths.clamp(max=strengths.median())) @ columns
        back = left @ F.normalize(white.flatten(), dim=0, eps=1e-30).view_as(white) @ right.T
        variance = (moments.outputs @ back @ moments.inputs * back).sum()
        direction[:, moments.columns] = back * variance.clamp(min=1e-30).rsqrt()
        return direction.view_as(update)

    def _whitener(self, moment: Tensor) -> Tensor:
        identity = torch.eye(len(moment), device=moment.device)
        damped = moment / moment.diagonal().mean() + self.damping * identity
        root = torch.linalg.cholesky(damped, upper=True)
        return torch.linalg.solve_triangular(root, identity, upper=True)

    def _agreement(self, above: Tensor, below: Tensor, labels: Tensor) -> Tensor:
        """The slope of each candidate's loss along the step, for an error of the same size."""
        error = ((above + below) / 2).double().softmax(1) - F.one_hot(labels, above.shape[1])
        size = error.norm(dim=1).clamp(min=1e-12)
        slope = (error * (above - below)).sum(1) / size
        return (slope - slope.median()) * size**self.surprise


def _view(images: Tensor, down: int, across: int, mirrored: bool) -> Tensor:
    side = images.shape[-1]
    reach = side // 16
    top, left = reach * (1 + down), reach * (1 + across)
    shifted = F.pad(images, [reach] * 4, "reflect")[..., top : top + side, left : left + side]
    return shifted.flip(3) if mirrored else shifted
