"""The server's own evaluation of the model: test scores, and the best model so far."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from flrsp.data.dataset import Dataset
from flrsp.data.partition import partition
from flrsp.data.store import ImageStore
from flrsp.experiments.run.preparation import Prepared
from flrsp.model.evaluation import Evaluation
from flrsp.model.model_file import read_model, write_model
from flrsp.model.network import Network
from flrsp.storage.documents import write_document
from flrsp.storage.run_folder import RunFolder
from flrsp.updates.update import all_finite


def on_validation(scores: Mapping[str, Any]) -> tuple[float, float]:
    """The highest accuracy wins, and among equals the lowest loss."""
    return float(scores["validation_accuracy"]), -float(scores["validation_loss"])


class Judge:
    def __init__(self, run: RunFolder, prepared: Prepared, network: Network):
        self.run, self.settings, self.job = run, prepared.settings, prepared.job
        self.network, dataset = network, prepared.dataset
        self.store = ImageStore(dataset, network.device) if dataset else None
        # Real sites each have a resolution of their own.
        self._side = {"side": dataset.side} if dataset and not self.settings.on_sites else {}
        self._last: Evaluation | None = None
        self._best = -math.inf, -math.inf
        if run.best_model.exists():
            self._best = on_validation(read_model(run.best_model)[1])

    def score(self, weights: np.ndarray, server_round: int) -> dict[str, float]:
        """Without test images, it only looks for NaN."""
        network = self.network
        network.load(weights)
        if not all_finite(weights[: network.layout.shared_size]) or not network.gives_numbers():
            return {"loss": math.nan}
        if not self.store:
            return {}
        dataset = self.store.dataset
        test = self._last = self._evaluate(dataset.test)
        scores = {
            "accuracy": test.accuracy,
            "balanced_accuracy": test.balanced_accuracy,
            "loss": test.loss,
        }
        return scores | (self._validate(dataset, server_round) if len(dataset.validation) else {})

    def keep_last(self, weights: np.ndarray) -> None:
        """The last round has just been scored, unless an earlier process did that."""
        network, job = self.network, self.job
        network.load(weights)
        write_model(self.run.model, network.model, job.model, job.classes, **self._side)
        if self.store:
            dataset = self.store.dataset
            shares = [] if self.settings.on_sites else partition(dataset, self.settings)
            clients = {str(number): dataset.labels[own] for number, own in enumerate(shares)}
            test = self._last or self._evaluate(dataset.test)
            write_document(self.run.scores, test.scores(job.classes, clients), indent=None)

    def _evaluate(self, indices: np.ndarray) -> Evaluation:
        assert self.store is not None
        return self.network.evaluate(self.store.batches(indices, self.job.model.image_size))

    def _validate(self, dataset: Dataset, server_round: int) -> dict[str, float]:
        result, job = self._evaluate(dataset.validation), self.job
        scores = {"validation_accuracy": result.accuracy, "validation_loss": result.loss}
        if on_validation(scores) > self._best:
            self._best = on_validation(scores)
            about = {"round": server_round, **scores, **self._side}
            write_model(self.run.best_model, self.network.model, job.model, job.classes, **about)
        return scores
