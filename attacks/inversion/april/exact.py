"""APRIL's exact route for stock vision transformers.

With D the gradient of the position embedding and X the image's patches as rows, the gradient of
the patch projection is G = Dᵀ X. After Lu et al., "APRIL: Finding the Achilles' Heel on Privacy
for Vision Transformers", CVPR 2022. From several images it returns one blend of them.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from flrsp.attacks.base import CLOSED_FORM, Cost, InversionAttack
from flrsp.attacks.inversion.april.embedding import Embedding
from flrsp.attacks.inversion.april.masked import MaskedSolver
from flrsp.attacks.inversion.april.sharpening import sharpened
from flrsp.attacks.target import Target
from flrsp.attacks.work import Work
from flrsp.model.pixels import denormalise

FEW_PIXELS = 4
"""A patch that spans no more of the data's pixels than this, across, is smooth."""
COMPONENTS, COMPONENTS_ENLARGED = 128, 80
"""In which a patch is described. By trial, more only fit noise."""
FIRST_SHARE = 0.25
"""Of the work, for a picture that is sharpened afterwards."""
MOST_TO_SHARPEN = 8
"""Images in the update. Sharpening draws the blend towards the one that weighs most."""


@dataclass(frozen=True)
class April(InversionAttack):
    name: ClassVar[str] = "april"
    mask_aware: bool = True
    steps: int = 40
    sharpening_steps: int = 1500
    probes: int = 6
    """Synthetic images from which the mask-aware solver learns how D's channels vary together."""

    def applies(self, target: Target) -> bool:
        embedding = Embedding.find(target)
        return embedding is not None and target.shares(f"{embedding.projection}.weight")

    def cost(self, target: Target) -> Cost:
        if not self.mask_aware:
            return CLOSED_FORM
        return Cost(share=24 if target.images == 1 else 8)  # the strongest, where it applies

    def reconstruct(self, target: Target, work: Work) -> Tensor:
        embedding = Embedding.find(target)
        assert embedding is not None
        if not self.mask_aware:
            tokens = embedding.patch_tokens(target.gradient(embedding.position).values[0])
            weight = target.gradient(f"{embedding.projection}.weight").values.flatten(1)
            image = embedding.image(torch.linalg.pinv(tokens.T.double()) @ weight.double())
            return denormalise(image.float()[None], target.network.spec)
        is_enlarged = target.shape[-1] <= FEW_PIXELS * embedding.grid
        components = COMPONENTS_ENLARGED if is_enlarged else COMPONENTS
        solver = MaskedSolver(target, embedding, components, self.probes)
        is_rough = not is_enlarged and _gains_from_sharpening(target, embedding)
        image = solver.solve(work.progress(self.steps, FIRST_SHARE if is_rough else 1))
        image = denormalise(image[None], target.network.spec)
        if is_rough and self.sharpening_steps:
            return sharpened(target, embedding, image, work.progress(self.sharpening_steps))
        return image


def _gains_from_sharpening(target: Target, embedding: Embedding) -> bool:
    """It takes a true gradient. One image with nothing withheld is exact already."""
    if target.steps > 1 or target.is_levelled(f"{embedding.projection}.weight"):
        return False
    return target.is_masked if target.images == 1 else target.images <= MOST_TO_SHARPEN
