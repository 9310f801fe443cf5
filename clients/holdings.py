"""The images that a client holds."""

from dataclasses import dataclass, field

import numpy as np
from flwr.app import ArrayRecord

from flrsp.data.dataset import Dataset


@dataclass(frozen=True)
class Holdings:
    name: str
    dataset: Dataset
    train: np.ndarray
    """Indices into the dataset."""
    kept: ArrayRecord = field(default_factory=ArrayRecord)
    """The features of a frozen backbone, from round to round."""
