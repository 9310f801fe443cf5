"""How well a model classifies some images: in all, and class by class."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from flrsp.config.document import Document


class ClassScore(BaseModel):
    name: str
    images: int
    recall: float | None
    precision: float | None
    """Each is None where there is nothing to divide by."""


class ClientScore(BaseModel):
    images: int
    accuracy: float | None
    """On the test images, with each class weighted by its share of this client's images."""


class Scores(Document):
    """`scores.json`."""

    accuracy: float
    balanced_accuracy: float
    classes: list[ClassScore]
    confusion: list[tuple[int, int, int]]
    """The true class, the predicted one and the count, for each pair that occurs."""
    clients: dict[str, ClientScore]


@dataclass(frozen=True)
class Evaluation:
    labels: np.ndarray
    predicted: np.ndarray
    loss: float

    @property
    def accuracy(self) -> float:
        return int((self.predicted == self.labels).sum()) / len(self.labels)

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that occur."""
        return float(np.nanmean(self._right_share(self.labels, 0)))

    def _right_share(self, among: np.ndarray, classes: int) -> np.ndarray:
        right = np.bincount(among, self.predicted == self.labels, classes)
        with np.errstate(invalid="ignore"):
            return right / np.bincount(among, minlength=classes)

    def scores(self, classes: Sequence[str], clients: Mapping[str, np.ndarray]) -> Scores:
        """`clients` has the labels of each client's training images."""
        recall, precision = (
            self._right_share(among, len(classes)) for among in (self.labels, self.predicted)
        )
        counts = np.bincount(self.labels, minlength=len(classes)).tolist()
        pairs = Counter(zip(self.labels.tolist(), self.predicted.tolist(), strict=True))
        return Scores(
            accuracy=self.accuracy,
            balanced_accuracy=self.balanced_accuracy,
            classes=[
                ClassScore(name=name, images=count, recall=_mean(one), precision=_mean(other))
                for name, count, one, other in zip(classes, counts, recall, precision, strict=True)
            ],
            confusion=sorted((*pair, count) for pair, count in pairs.items()),
            clients={
                name: ClientScore(images=len(labels), accuracy=_mean(recall[labels]))
                for name, labels in clients.items()
            },
        )


def _mean(values: np.ndarray) -> float | None:
    known = np.ravel(values)[~np.isnan(np.ravel(values))]
    return float(known.mean()) if len(known) else None
