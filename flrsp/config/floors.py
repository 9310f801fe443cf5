"""How many images an update without DP must come from. docs/audits.md has the measurements."""

import math

from flrsp.config.training import Training

MARGIN = 4
"""Over the largest update that has given a picture away."""
LARGEST_LEAK = {"fedsgd": 2048, "fedavg": 1536, "fedavg with sgd": 4096}
FLOORS = {kind: MARGIN * images for kind, images in LARGEST_LEAK.items()}
ADAMW_MEMORY = 10
"""The steps that AdamW's momentum of 0.9 averages over."""


def floor_of(training: Training) -> int:
    with_sgd = training.algorithm == "fedavg" and training.optimizer == "sgd"
    return FLOORS["fedavg with sgd" if with_sgd else training.algorithm]


def images_that_count(training: Training, images: int) -> int:
    """Of a client's images, those that one update really depends on.

    Weight decay and FedProx pull each step back, so only the last steps remain. With a pull of 1,
    the update is just the last batch's.
    """
    used = training.images_in_update(images)
    if training.algorithm == "fedsgd":
        return used
    assert training.lr is not None
    pull = training.lr * (training.weight_decay + training.fedprox)
    if training.optimizer == "sgd":
        pull /= 1 - training.momentum
    steps = max(1, 1 / pull) if pull else math.inf
    if training.fedprox and training.optimizer == "adamw":  # which scales a small pull up
        steps = min(steps, ADAMW_MEMORY)
    return int(min(used, steps * training.batch_size))
