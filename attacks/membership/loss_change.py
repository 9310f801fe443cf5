"""The other plain membership test: does the update lower a candidate's loss?

The loss threshold of Yeom et al. (CSF 2018), measured against the global model.
"""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from flrsp.attacks.base import CLOSED_FORM, Candidates, Cost, MembershipAttack
from flrsp.attacks.target import Target
from flrsp.attacks.tools.passes import logits_of, moved
from flrsp.attacks.work import Work

STEP = 0.01
"""The learning rate at which a gradient is applied, where the capture states none."""


class LossChange(MembershipAttack):
    name: ClassVar[str] = "loss-change"

    def cost(self, target: Target) -> Cost:
        return CLOSED_FORM

    def score(self, target: Target, candidates: Candidates, work: Work) -> Tensor:
        length = 1.0 if target.recipe.kind == "change" else target.recipe.settings.get("lr", STEP)
        step = {name: -length * target.gradient(name).values for name in target.layout.trained}
        before, after = (
            F.cross_entropy(
                logits_of(target, candidates.images, weights), candidates.labels, reduction="none"
            )
            for weights in ({}, moved(target, step))
        )
        return torch.nan_to_num(before - after)
