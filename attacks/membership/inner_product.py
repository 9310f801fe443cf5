"""The plain membership test: does a candidate's own gradient point along the update?

After Li, Li and Ribeiro, "Effective Passive Membership Inference Attacks in Federated Learning
Against Overparameterized Models", ICLR 2023.
"""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.func import functional_call, jvp
from torch.nn.attention import SDPBackend, sdpa_kernel

from flrsp.attacks.base import CLOSED_FORM, Candidates, Cost, MembershipAttack
from flrsp.attacks.target import Target
from flrsp.attacks.tools.passes import BATCH
from flrsp.attacks.work import Work


class InnerProduct(MembershipAttack):
    name: ClassVar[str] = "inner-product"

    def cost(self, target: Target) -> Cost:
        return CLOSED_FORM

    def score(self, target: Target, candidates: Candidates, work: Work) -> Tensor:
        batches = zip(candidates.images.split(BATCH), candidates.labels.split(BATCH), strict=True)
        return torch.cat([_slopes(target, images, labels) for images, labels in batches])


def _slopes(target: Target, images: Tensor, labels: Tensor) -> Tensor:
    """That inner product is the slope of the image's loss along the update: one forward pass."""
    network = target.network
    weights = {name: network.layout.view(network.weights, name) for name in target.layout.trained}
    direction = {name: target.gradient(name).values for name in weights}

    def losses(weights: dict[str, Tensor]) -> Tensor:
        logits = functional_call(network.model, weights, target.model_input(images))
        return F.cross_entropy(logits, labels, reduction="none")

    with sdpa_kernel(SDPBackend.MATH):  # fused attention has no forward derivative
        slopes: Tensor = jvp(losses, (weights,), (direction,))[1]
    return slopes
