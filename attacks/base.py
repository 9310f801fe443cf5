"""What every attack is, and the clock that they share."""

import time
from collections.abc import Iterator
from typing import ClassVar, Protocol

from torch import Tensor

from flrsp.attacks.target import Target


class Attack(Protocol):
    """A frozen dataclass of hyperparameters. It sees the target and nothing else."""

    name: ClassVar[str]

    @property
    def mask_aware(self) -> bool:
        """Whether withheld values are taken for unknown. Otherwise they are taken for zeros."""

    def effort(self, target: Target) -> float:
        """This attack's claim on the time budget, relative to others; 0 if it does not apply."""

    def reconstruct(self, target: Target, seconds: float) -> Tensor:
        """Images in [0, 1] of shape (count, *target.shape), in about `seconds` at the most."""


def progress(steps: int, seconds: float) -> Iterator[float]:
    """Rises from 0 towards 1 by steps or by the clock, whichever is further.

    A schedule that follows it anneals fully even when time allows fewer steps.
    """
    started = time.monotonic()
    yield 0.0
    for step in range(1, steps):
        elapsed = time.monotonic() - started
        if elapsed >= seconds:
            return
        yield max(step / steps, elapsed / seconds)
