"""The images that a client holds."""

from dataclasses import dataclass

import numpy as np

from flrsp.data.dataset import Dataset


@dataclass(frozen=True)
class Holdings:
    name: str
    dataset: Dataset
    train: np.ndarray
    """Indices into the dataset."""
