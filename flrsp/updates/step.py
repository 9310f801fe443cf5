"""From a round's sum to the next global weights."""

import numpy as np

from flrsp.config.schedule import learning_rate
from flrsp.config.training import Training
from flrsp.model.layout import Layout
from flrsp.updates.sum import Sum, keep_variances_positive


def mean_of(total: Sum, training: Training, layout: Layout) -> np.ndarray:
    """By the run's rule. Running statistics are state, so they always get the plain mean."""
    unbiased = layout.trained_size if training.aggregation == "unbiased" else 0
    return total.mean(unbiased, training.mask_rate)


def step_size(training: Training, server_round: int) -> float:
    """What turns the trained part of an update into a change of the weights."""
    return -learning_rate(training, server_round) if training.algorithm == "fedsgd" else 1.0


def moved(weights: np.ndarray, change: np.ndarray, layout: Layout) -> np.ndarray:
    """New weights, which take over the memory of `change`."""
    change += weights[: layout.shared_size]
    new = np.concatenate([change, weights[layout.shared_size :]]) if layout.fixed else change
    keep_variances_positive({name: layout.view(new, name) for name in layout.statistics})
    return new
