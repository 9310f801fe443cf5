"""The global model as the server holds it: plain weights, or sums that it cannot read."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from flwr.app import RecordDict

from flrsp.config.job import Job
from flrsp.model.layout import Layout
from flrsp.sealing.parcel import Parcel
from flrsp.storage.checkpoint import Checkpoint
from flrsp.strategies.collector import Collector
from flrsp.updates import wire
from flrsp.updates.step import mean_of, moved, step_size
from flrsp.updates.sum import Sum
from flrsp.updates.update import Update

Metrics = dict[str, Any]


class GlobalModel(ABC):
    def __init__(self, job: Job, layout: Layout):
        self.job, self.layout = job, layout
        self.round = 0
        """The last one that has finished."""

    @abstractmethod
    def parcel_for(self, holds: int | None) -> Parcel:
        """For a client that was last sent the weights after that round, or none."""

    @abstractmethod
    def collector(self, weights: dict[str, int]) -> Collector:
        """For a round's replies, given the weight that each client is expected to have."""

    @abstractmethod
    def update_in(self, content: RecordDict) -> Update: ...

    @abstractmethod
    def advance(self, server_round: int, collector: Collector, metrics: Metrics) -> None: ...

    @abstractmethod
    def weights(self) -> np.ndarray | None:
        """None where only the sites can read them."""

    @abstractmethod
    def save(self, only_if_due: bool = False) -> None: ...

    @property
    def wants_checkpoint(self) -> bool:
        return False

    @property
    def parcel_round(self) -> int:
        """The round that a parcel leads to. Lost DP rounds may have followed it."""
        return self.round

    @property
    def last_metrics(self) -> Metrics:
        """Of the last round, where they are stored with the model."""
        return {}


class PlainModel(GlobalModel):
    def __init__(
        self,
        job: Job,
        layout: Layout,
        first: np.ndarray,
        checkpoint: Checkpoint,
        new_sum: Callable[[int], Sum] = Sum,
    ):
        super().__init__(job, layout)
        self._new_sum = new_sum
        self._weights, self._checkpoint = first, checkpoint
        if checkpoint.path.exists():
            self.round, self._weights = checkpoint.load()

    def parcel_for(self, holds: int | None) -> Parcel:
        return Parcel.plain(self.round, self._weights)

    def collector(self, weights: dict[str, int]) -> Collector:
        # Weights are taken relative to the heaviest client, so equal ones need no multiplication.
        heaviest = max(weights.values(), default=1)

        def read(client: str, content: RecordDict) -> tuple[Update, float]:
            update = self.update_in(content)
            return update, self.job.training.weight(update.examples) / heaviest

        return Collector(weights, self._new_sum(self.layout.shared_size), read)

    def update_in(self, content: RecordDict) -> Update:
        return wire.decode_update(content)

    def advance(self, server_round: int, collector: Collector, metrics: Metrics) -> None:
        training = self.job.training
        change = mean_of(collector.total, training, self.layout)
        if training.algorithm == "fedsgd":  # running statistics are never scaled
            change[: self.layout.trained_size] *= step_size(training, server_round)
        self.round, self._weights = server_round, moved(self._weights, change, self.layout)

    def weights(self) -> np.ndarray:
        return self._weights

    def save(self, only_if_due: bool = False) -> None:
        if not only_if_due or self._checkpoint.is_due():
            self._checkpoint.save(self.round, self._weights)
