"""The weights after a finished round. All else follows from the settings and the round number."""

import time
from pathlib import Path
from typing import ClassVar

import numpy as np

from flrsp.config.document import Document
from flrsp.storage.tensor_files import read_tensors, write_tensors

TIME_SHARE = 0.04
"""The most of a run's time spent on checkpoints that are merely due."""


class _About(Document):
    VERSION: ClassVar[int] = 2

    round: int


class Checkpoint:
    def __init__(self, path: Path):
        self.path = path
        self._due = 0.0

    def load(self) -> tuple[int, np.ndarray]:
        tensors, about = read_tensors(self.path, _About, "weights")
        return about.round, tensors["weights"]

    def save(self, server_round: int, weights: np.ndarray) -> None:
        started = time.monotonic()
        write_tensors(self.path, {"weights": weights}, _About(round=server_round))
        self._due = started + (time.monotonic() - started) / TIME_SHARE

    def is_due(self) -> bool:
        """False after rounds that are quicker to repeat than to save."""
        return time.monotonic() >= self._due
