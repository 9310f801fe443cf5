"""The learning rate over a whole run."""

import math

from flrsp.config.settings import Settings
from flrsp.config.training import Training


def default_lr(settings: Settings, has_batchnorm: bool, only_the_head: bool) -> float:
    """A peak learning rate that trains this kind of model with this optimiser."""
    adaptive = settings.algorithm == "fedavg" and settings.optimizer == "adamw"
    if settings.dp_epsilon and only_the_head:
        return 0.01 if adaptive else 3.0 if settings.algorithm == "fedsgd" else 1.0
    if settings.dp_epsilon:  # clipping makes the gradient small, whatever the model
        return 1e-3 if adaptive else 0.1
    if only_the_head and adaptive:
        return 5e-3
    if has_batchnorm and settings.batchnorm == "train":  # which tolerates far larger steps
        return 2e-3 if adaptive else 0.05
    if settings.pretrained or settings.initial_weights:
        return 1e-4 if adaptive else 3e-3
    return 3e-4 if adaptive else 0.01


def learning_rate(settings: Training, server_round: int, step: int = 0, steps: int = 1) -> float:
    """The rate at `step` of the `steps` in a round. Without warm-up the run starts at `lr`."""
    assert settings.lr is not None, "preparing a run sets the learning rate"
    done, total = (server_round - 1) * steps + step, settings.rounds * steps
    rise = min(1.0, (done + 1) / (settings.warmup * total)) if settings.warmup else 1.0
    fall = (1 + math.cos(math.pi * done / total)) / 2 if settings.schedule == "cosine" else 1.0
    return settings.lr * rise * fall
