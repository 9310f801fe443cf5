"""The server's own evaluation of the model: test scores, and the best model so far."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from flrsp.data.partition import partition
from flrsp.data.store import ImageStore
from flrsp.experiments.run.preparation import Prepared
from flrsp.model.backbone import Examiner, frozen_backbone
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
        self.network, self.dataset = network, prepared.dataset
        if dataset := self.dataset:
            store, backbone = ImageStore(dataset, network.device), frozen_backbone(network)
            self._test, self._validation = (
                Examiner(network, backbone, partial(store.batches, split, network.spec.image_size))
                for split in (dataset.test, dataset.validation)
            )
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
        if not self.dataset:
            return {}
        test = self._last = self._test.evaluate(weights)
        scores = {
            "accuracy": test.accuracy,
            "balanced_accuracy": test.balanced_accuracy,
            "loss": test.loss,
        }
        if len(self.dataset.validation):
            scores |= self._validate(weights, server_round)
        return scores

    def keep_last(self, weights: np.ndarray) -> None:
        """The last round has just been scored, unless an earlier process did that."""
        network, job = self.network, self.job
        network.load(weights)
        write_model(self.run.model, network.model, job.model, job.classes, **self._side)
        if dataset := self.dataset:
            shares = [] if self.settings.on_sites else partition(dataset, self.settings)
            clients = {str(number): dataset.labels[own] for number, own in enumerate(shares)}
            test = self._last or self._test.evaluate(weights)
            write_document(self.run.scores, test.scores(job.classes, clients), indent=None)

    def _validate(self, weights: np.ndarray, server_round: int) -> dict[str, float]:
        result, job = self._validation.evaluate(weights), self.job
        scores = {"validation_accuracy": result.accuracy, "validation_loss": result.loss}
        if on_validation(scores) > self._best:
            self._best = on_validation(scores)
            about = {"round": server_round, **scores, **self._side}
            write_model(self.run.best_model, self.network.model, job.model, job.classes, **about)
        return scores
