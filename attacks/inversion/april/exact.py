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
from flrsp.attacks.target import Target
from flrsp.attacks.work import Work
from flrsp.model.pixels import denormalise

FEW_PIXELS = 4
"""A patch that spans no more of the data's pixels than this, across, is smooth."""
COMPONENTS, COMPONENTS_ENLARGED = 128, 80
"""In which a patch is described. By trial, more only fit noise."""


@dataclass(frozen=True)
class April(InversionAttack):
    name: ClassVar[str] = "april"
    mask_aware: bool = True
    steps: int = 40
    probes: int = 6
    """Synthetic images from which the mask-aware solver learns how D's channels vary together."""

    def applies(self, target: Target) -> bool:
        embedding = Embedding.find(target)
        return embedding is not None and target.shares(f"{embedding.projection}.weight")

    def cost(self, target: Target) -> Cost:
        return Cost(share=8) if self.mask_aware else CLOSED_FORM  # the strongest, where it applies

    def reconstruct(self, target: Target, work: Work) -> Tensor:
        embedding = Embedding.find(target)
        assert embedding is not None
        if self.mask_aware:
            is_enlarged = target.shape[-1] <= FEW_PIXELS * embedding.grid
            components = COMPONENTS_ENLARGED if is_enlarged else COMPONENTS
            solver = MaskedSolver(target, embedding, components, self.probes)
            image = solver.solve(work.progress(self.steps))
        else:
            tokens = embedding.patch_tokens(target.gradient(embedding.position).values[0])
            weight = target.gradient(f"{embedding.projection}.weight").values.flatten(1)
            image = embedding.image(torch.linalg.pinv(tokens.T.double()) @ weight.double())
        return denormalise(image.float()[None], target.network.spec)
