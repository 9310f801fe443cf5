"""Accounting for example-level DP-SGD, by Opacus's Rényi accountant.

The guarantee is for adding or removing one image at one client, whose number of images is taken
as public. The mask earns no credit, since the server sees it.
"""

import warnings
from dataclasses import dataclass
from functools import lru_cache

from flrsp.config.training import Training
from flrsp.errors import BadInputError

ORDERS = [1 + tenth / 10 for tenth in range(1, 100)] + [*range(12, 64), 96, 128, 256, 512]
"""Opacus's Rényi orders, and four higher ones that an epsilon well below 1 needs."""
TOLERANCE = 0.005
"""The share of the budget that the search for the noise may leave unspent."""
Spending = tuple[float, float, int]
"""A noise multiplier, a sample rate and a number of steps."""


@dataclass(frozen=True)
class Mechanism:
    """One client's DP-SGD, with noise that makes the whole run spend `dp-epsilon`."""

    noise_multiplier: float
    sample_rate: float
    steps: int
    """In one round."""

    def spending(self, rounds: int) -> Spending:
        return self.noise_multiplier, self.sample_rate, self.steps * rounds


def mechanism(settings: Training, images: int) -> Mechanism:
    assert settings.dp_epsilon is not None
    rate, steps = min(1.0, settings.batch_size / images), settings.steps(images)
    noise = _noise(settings.dp_epsilon, settings.dp_delta, rate, steps * settings.rounds)
    return Mechanism(noise, rate, steps)


@lru_cache(maxsize=1024)
def _noise(budget: float, delta: float, rate: float, steps: int) -> float:
    """The search takes seconds."""
    from opacus.accountants.utils import get_noise_multiplier

    try:
        with warnings.catch_warnings(action="ignore"):  # about orders, at noise it only tries
            return get_noise_multiplier(
                target_epsilon=budget,
                target_delta=delta,
                sample_rate=rate,
                steps=steps,
                epsilon_tolerance=budget * TOLERANCE,
                alphas=ORDERS,
            )
    except ValueError as error:
        raise BadInputError(f"dp-epsilon={budget} is too small to meet.") from error


def epsilon(history: list[Spending], delta: float) -> float:
    return _epsilon(tuple(history), delta)


@lru_cache(maxsize=1024)
def _epsilon(history: tuple[Spending, ...], delta: float) -> float:
    from opacus.accountants import RDPAccountant

    accountant = RDPAccountant()
    accountant.history = list(history)
    with warnings.catch_warnings(action="ignore"):
        return float(accountant.get_epsilon(delta, alphas=ORDERS))
