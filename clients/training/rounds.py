"""The two ways to train for a round: plainly, or with DP-SGD."""

from typing import NamedTuple

import numpy as np

from flrsp.clients.training.batches import draw_steps, poisson_steps
from flrsp.clients.training.dp import PrivateGradient
from flrsp.clients.training.trainer import Backward, Trainer
from flrsp.config.privacy import mechanism
from flrsp.seeds import stream


class RoundPlan(NamedTuple):
    steps: list[np.ndarray]
    """The dataset indices of each step."""
    backward: Backward
    generator: np.random.Generator
    """For augmentation and dropout."""


def plan_round(
    trainer: Trainer, own: np.ndarray, seed: int, client: str, server_round: int
) -> RoundPlan:
    training = trainer.training
    if not training.dp_epsilon:
        steps = draw_steps(own, training, seed, client, server_round)
        return RoundPlan(steps, trainer.backward, stream(seed, "training", client, server_round))
    noise = mechanism(training, len(own))
    generator = np.random.default_rng()  # whoever knows the seed must not know these draws
    backward = PrivateGradient(trainer, noise, training.dp_clip, len(own))
    return RoundPlan(poisson_steps(own, noise, generator), backward, generator)
