"""The server's side of a run: rounds, evaluation, checkpoints and the final model."""

import json
import math
import time
from logging import INFO

import numpy as np
from flwr.app import ConfigRecord
from flwr.common import log
from flwr.serverapp import Grid

from flrsp.config.job import Job
from flrsp.config.privacy import epsilon, mechanism
from flrsp.config.settings import Settings
from flrsp.data.store import ImageStore
from flrsp.errors import DIVERGED, FlrspError
from flrsp.memory import drop_old_messages
from flrsp.model.model_file import write_model
from flrsp.model.network import Network
from flrsp.storage.checkpoint import Checkpoint
from flrsp.storage.run_folder import Row, RunFolder
from flrsp.strategies.exchange import exchange
from flrsp.strategies.readers import AppReader
from flrsp.strategies.roster import Roster
from flrsp.strategies.strategy import FlrspStrategy, from_record, to_record
from flrsp.strategies.tap import Tap
from flrsp.updates.update import all_finite


class Federation:
    """Drives the strategy from the last checkpoint on; `Strategy.start` always counts from 1."""

    def __init__(
        self,
        grid: Grid,
        run: RunFolder,
        settings: Settings,
        job: Job,
        network: Network,
        test_images: ImageStore | None,
    ):
        self.grid, self.run, self.settings, self.job = grid, run, settings, job
        self.network, self.test_images = network, test_images
        self.roster = Roster(job, settings.round_timeout)
        self.strategy = FlrspStrategy(settings, job, network.layout, self.roster)
        reader = AppReader(self.strategy)
        self.tapped = Tap(self.strategy, run.captures, settings.capture_rounds, reader)
        self.checkpoint = Checkpoint(run.checkpoint)
        self.finished, self.weights = 0, network.weights.cpu().numpy().copy()

    def train(self) -> None:
        if self.run.checkpoint.exists():
            self.finished, self.weights = self.checkpoint.load()
        spent = self._record_spent_rounds()
        self.run.rewind_metrics(self.finished)
        self.roster.wait_for(self.grid, self.settings.clients)
        self.roster.available(self.grid)  # start-up is no part of round 1's time
        while self.finished < self.settings.rounds:
            if self.finished < spent:
                self._skip(self.finished + 1)
            else:
                self._round(self.finished + 1)
        self.checkpoint.save(self.finished, self.weights)
        self.network.load(self.weights)
        if not self.network.gives_numbers():
            raise self._diverged(self.finished)
        write_model(self.run.model, self.network.model, self.job.model, self.job.classes)

    def _record_spent_rounds(self) -> int:
        """Under DP, the rounds that clients may have answered. Asking again would spend twice."""
        if not self.settings.dp_epsilon:
            return 0
        spent = self.run.rounds_spent(self.finished)
        self.run.mark_spent(spent)
        return spent

    def _skip(self, server_round: int) -> None:
        empty = {"seconds": 0.0, "clients": 0, "upload_bytes": 0, "lost": True}
        self._finish({"round": server_round, **empty}, self.weights)

    def _round(self, server_round: int) -> None:
        started = time.perf_counter()
        drop_old_messages()
        if self.settings.dp_epsilon:
            self.run.mark_spent(server_round)
        sent = to_record(self.weights)
        messages = self.tapped.configure_train(server_round, sent, ConfigRecord(), self.grid)
        replies = exchange(self.grid, messages, self.settings.round_timeout)
        try:
            arrays, metrics = self.tapped.aggregate_train(server_round, replies)
        except FlrspError:
            self.checkpoint.save(self.finished, self.weights)
            raise
        assert arrays is not None
        row: Row = {
            "round": server_round,
            "seconds": time.perf_counter() - started,
            **(metrics or {}),
        }
        if self.strategy.left_out:
            row["left_out"] = self.strategy.left_out
        self._finish(row, from_record(arrays))

    def _finish(self, row: Row, weights: np.ndarray) -> None:
        server_round = row["round"]
        if self.settings.dp_epsilon:
            row["epsilon"] = self._epsilon(server_round)
        if self.settings.evaluates(server_round):
            row |= self._evaluate(server_round, weights)
        self.finished, self.weights = server_round, weights
        self.run.append_metrics(row)  # before the checkpoint: a resume drops lines, never adds
        cannot_be_repeated = self.settings.dp_epsilon or self.settings.on_sites
        if cannot_be_repeated or self.checkpoint.is_due():
            self.checkpoint.save(self.finished, self.weights)
        log(INFO, "%s", json.dumps(row))

    def _epsilon(self, rounds: int) -> float:
        """The most that any client has spent, as if it had taken part in every round."""
        training = self.job.training
        sizes = {member.examples for member in self.roster.members.values()} - {0}
        spent = (mechanism(training, images).spending(rounds) for images in sizes)
        budget = training.dp_epsilon or 0.0
        return max((epsilon([each], training.dp_delta) for each in spent), default=budget)

    def _evaluate(self, server_round: int, weights: np.ndarray) -> Row:
        if not all_finite(weights[: self.network.layout.shared_size]):
            raise self._diverged(server_round)
        if self.test_images:
            self.network.load(weights)
            batches = self.test_images.test_batches(self.job.model.image_size)
            scores: Row = self.network.evaluate(batches)
        else:
            arrays, config = to_record(weights), ConfigRecord()
            messages = self.strategy.configure_evaluate(server_round, arrays, config, self.grid)
            replies = exchange(self.grid, messages, self.settings.round_timeout)
            scores = dict(self.strategy.aggregate_evaluate(server_round, replies) or {})
        if not all(map(math.isfinite, scores.values())):
            raise self._diverged(server_round)
        return scores

    def _diverged(self, server_round: int) -> FlrspError:
        return FlrspError(
            f"{DIVERGED}: after round {server_round} the model gives NaN or infinite "
            f"values. Start a new run with a learning rate below lr={self.settings.lr:g}."
        )
