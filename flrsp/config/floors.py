"""How many images an update without DP must come from. docs/audits.md has the measurements."""

import math

from flrsp.config.training import Training

MARGIN = 4
"""Over the largest update that has given a picture away."""
GRADIENT_FLOOR = MARGIN * 512
"""For one gradient, or a change that is nearly a sum of gradients."""
ADAMW_FLOOR = MARGIN * 256
"""For FedAvg with AdamW, whose steps keep little of each gradient's size."""
ADAMW_BATCH = 32
"""The largest batch with which that was measured. One large step is a gradient again."""
ADAMW_MEMORY = 10
"""The steps that AdamW's momentum of 0.9 averages over."""


def default_floor(training: Training) -> int:
    takes_adamw_steps = training.algorithm == "fedavg" and training.optimizer == "adamw"
    if takes_adamw_steps and training.batch_size <= ADAMW_BATCH:
        return ADAMW_FLOOR
    return GRADIENT_FLOOR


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
