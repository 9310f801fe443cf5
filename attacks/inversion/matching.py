"""Cosine gradient matching (Geiping et al., "Inverting Gradients", NeurIPS 2020).

A FedAvg update is matched by the gradient at a learned point between the old and the new weights
(Zhu et al., "Surrogate Model Extension", ICML 2023). Mask-aware, the cosine runs over the shared
coordinates only.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel

from flrsp.attacks.base import InversionAttack
from flrsp.attacks.target import Target
from flrsp.attacks.tools.hooks import client_batchnorm
from flrsp.attacks.tools.labels import recover_labels
from flrsp.attacks.tools.priors import total_variation
from flrsp.attacks.work import Work
from flrsp.model.pixels import preprocess


@dataclass(frozen=True)
class GradientMatching(InversionAttack):
    name: ClassVar[str] = "gradient-matching"
    mask_aware: bool = True
    most_images: int = 8
    steps: int = 4000
    lr: float = 0.1
    smoothness: float = 1.0
    """The prior's weight, as a multiple of the distance that is left. Models differ widely
    in that, so no fixed weight suits them all."""

    def reconstruct(self, target: Target, work: Work) -> Tensor:
        count = min(target.images, self.most_images)
        labels = recover_labels(target, count, self.mask_aware)
        distance = _Distance(target, self.mask_aware)
        images = torch.empty(count, *target.shape, device=target.device)
        images.normal_(0.5, 0.1, generator=torch.Generator(target.device).manual_seed(0))
        along = torch.tensor(0.5, device=target.device)
        unknowns = [images.requires_grad_(), along.requires_grad_()]
        optimizer = torch.optim.Adam(unknowns)
        # Fused attention has no second derivative.
        with sdpa_kernel(SDPBackend.MATH), client_batchnorm(target):
            for done in work.progress(self.steps):
                optimizer.param_groups[0]["lr"] = self.lr * (1 + math.cos(math.pi * done)) / 2
                loss = distance(images, labels, along)
                prior = self.smoothness * (1 - done) * total_variation(images, 2).mean()
                loss = loss + loss.detach() * prior
                slopes = torch.autograd.grad(loss, unknowns, materialize_grads=True)
                images.grad, along.grad = (slope.nan_to_num().sign() for slope in slopes)
                optimizer.step()
                for unknown in unknowns:
                    unknown.data.clamp_(0, 1)
        return images.detach()


class _Distance:
    """One minus the cosine between the update and the gradient of candidate images."""

    def __init__(self, target: Target, mask_aware: bool):
        self.target = target
        self.observed = {
            name: target.gradient(name, mask_aware)
            for name in target.layout.trained
            if target.shares(name)
        }
        self.masked = mask_aware and target.is_masked
        norm = torch.stack([o.values.double().norm() for o in self.observed.values()]).norm()
        self.directions = [(o.values / norm.float()).flatten() for o in self.observed.values()]

    def __call__(self, images: Tensor, labels: Tensor, along: Tensor) -> Tensor:
        network, weights = self.target.network, {}
        for name, observed in self.observed.items():
            old = network.layout.view(network.weights, name).detach().requires_grad_()
            weights[name] = old - along * observed.values if self.target.steps > 1 else old
        logits = functional_call(network.model, weights, preprocess(images, network.spec))
        loss = F.cross_entropy(logits, labels)
        slopes = torch.autograd.grad(
            loss, list(weights.values()), create_graph=True, materialize_grads=True
        )
        agreement, size = torch.zeros(2, device=images.device)
        for slope, seen, direction in zip(
            slopes, self.observed.values(), self.directions, strict=True
        ):
            shared = (slope * seen.mask if self.masked else slope).flatten()
            agreement, size = agreement + shared @ direction, size + shared @ shared
        return 1 - agreement * (size + 1e-30).rsqrt()
