"""Recovering how many images of each class went into an update.

The last layer's bias gradient is the mean predicted probability of each class minus its share of
the labels, and each row of its weight gradient is about that number times the mean feature.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from flrsp.attacks.target import Target, watching
from flrsp.attacks.tools.hooks import client_batchnorm
from flrsp.attacks.tools.priors import Smoothing


def recover_labels(target: Target, count: int, mask_aware: bool = True) -> Tensor:
    """`count` labels in the proportions estimated for the update."""
    wanted = count * recover_class_mix(target, mask_aware)
    counts = wanted.floor().long()
    counts[(wanted - counts).topk(count - int(counts.sum())).indices] += 1
    return torch.repeat_interleave(counts)


def recover_class_mix(target: Target, mask_aware: bool = True) -> Tensor:
    """Each class's share of the update's images."""
    name, (head, _) = list(target.layers.items())[-1]
    probes = torch.empty(8, *target.shape, device=target.device)
    probes.normal_(generator=torch.Generator(target.device).manual_seed(0))
    probes = (0.5 + 0.25 * Smoothing(probes, decay=0.75, knee=1.7, grey=0.8)(probes)).clamp(0, 1)
    features: list[Tensor] = []
    with (
        torch.no_grad(),
        client_batchnorm(target),
        watching([head], lambda _, x: features.append(x)),
    ):
        predicted = target.network.logits(probes).softmax(1).mean(0)
    excess = torch.zeros_like(predicted)
    if target.shares(f"{name}.weight") and target.layout.shapes[f"{name}.weight"][0] == len(excess):
        rows, mask = (t.flatten(1) for t in target.gradient(f"{name}.weight", mask_aware))
        feature = features[0].reshape(-1, rows.shape[1]).mean(0)
        excess = rows @ feature / (mask @ feature.square() + 1e-30)
        if target.shares(f"{name}.bias"):
            bias, shared = target.gradient(f"{name}.bias", mask_aware)
            agreement = (bias * excess).sum() / ((shared * excess).square().sum() + 1e-30)
            excess = torch.where(shared > 0, bias, excess * agreement if agreement > 0 else excess)
    if target.recipe.kind == "change":  # the step length is unknown: let no share go below 0
        excess = excess / (excess / predicted.clamp(min=1e-6)).max().clamp(min=1e-30)
    if target.images == 1:
        return F.one_hot(excess.argmin(), len(excess)).float()
    shares = (predicted - excess).clamp(min=0) + 1e-9
    return shares / shares.sum()
