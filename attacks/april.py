"""APRIL's exact route for stock vision transformers.

With D the gradient of the position embedding and X the image's patches as rows, the gradient of
the patch projection is G = Dᵀ X. After Lu et al., "APRIL: Finding the Achilles' Heel on Privacy
for Vision Transformers", CVPR 2022. From several images it returns one blend of them.
"""

import time
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from flrsp.attacks.april_masked import MaskedSolver
from flrsp.attacks.base import progress
from flrsp.attacks.embedding import Embedding
from flrsp.attacks.target import Target
from flrsp.model.pixels import denormalise


@dataclass(frozen=True)
class April:
    name: ClassVar[str] = "april"
    mask_aware: bool = True
    steps: int = 40
    probes: int = 6
    """Synthetic images from which the mask-aware solver learns how D's channels vary together."""

    def effort(self, target: Target) -> float:
        embedding = Embedding.find(target)
        if not embedding or not target.shares(f"{embedding.projection}.weight"):
            return 0.0
        return 8.0 if self.mask_aware else 0.1

    def reconstruct(self, target: Target, seconds: float) -> Tensor:
        deadline = time.monotonic() + seconds
        embedding = Embedding.find(target)
        assert embedding is not None
        if self.mask_aware:
            components = 80 if target.shape[-1] <= 4 * embedding.grid else 128
            solver = MaskedSolver(target, embedding, components, self.probes)
            image = solver.solve(progress(self.steps, deadline - time.monotonic()))
        else:
            tokens = embedding.patch_tokens(target.gradient(embedding.position).values[0])
            weight = target.gradient(f"{embedding.projection}.weight").values.flatten(1)
            image = embedding.image(torch.linalg.pinv(tokens.T.double()) @ weight.double())
        return denormalise(image.float()[None], target.network.spec)
