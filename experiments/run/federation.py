"""The server's side of a run: rounds, evaluation, checkpoints and the final files."""

import json
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from logging import INFO

import numpy as np
from flwr.app import ConfigRecord
from flwr.common import log
from flwr.serverapp import Grid
from safetensors.torch import save

from flrsp.config.privacy import epsilon, mechanism
from flrsp.data.store import ImageStore
from flrsp.errors import FlrspError
from flrsp.experiments.run.preparation import Prepared
from flrsp.experiments.run.report import write_run_report
from flrsp.memory import drop_old_messages
from flrsp.model.network import Network
from flrsp.storage.checkpoint import Checkpoint
from flrsp.storage.files import lock_folder, replacing, write_text
from flrsp.storage.run_folder import Row, RunFolder
from flrsp.strategies.exchange import exchange
from flrsp.strategies.readers import AppReader
from flrsp.strategies.roster import Roster
from flrsp.strategies.strategy import FlrspStrategy, from_record, to_record
from flrsp.strategies.tap import Tap


class Federation:
    """Drives the strategy from the last checkpoint on; `Strategy.start` always counts from 1."""

    def __init__(self, grid: Grid, run: RunFolder, prepared: Prepared):
        self.grid, self.run = grid, run
        self.network = Network.planned(prepared.plan, prepared.model)
        self.settings = prepared.plan.settings
        if not self.settings.on_sites:  # a client without the server's GPU must fail, not crawl
            self.settings = self.settings.but({"device": self.network.device.type})
        self.plan = prepared.plan.model_copy(update={"settings": self.settings})
        self.store = ImageStore(prepared.dataset, self.network.device) if prepared.dataset else None
        self.roster = Roster(self.plan)
        self.strategy = FlrspStrategy(self.plan, prepared.layout, self.roster)
        reader = AppReader(self.strategy)
        self.tapped = Tap(self.strategy, run.captures, self.settings.capture_rounds, reader)
        self.checkpoint = Checkpoint(run.checkpoint)
        self.finished, self.weights = 0, self.network.weights.cpu().numpy().copy()

    def train(self) -> None:
        with exclusive(self.run):
            if self.run.checkpoint.exists():
                self.finished, self.weights = self.checkpoint.load()
            self.run.rewind_metrics(self.finished)
            self.roster.wait_for(self.grid, self.settings.clients)
            self.roster.available(self.grid)  # start-up is no part of round 1's time
            self._skip_spent_round()
            while self.finished < self.settings.rounds:
                self._round(self.finished + 1)
            self.checkpoint.save(self.finished, self.weights)
            self._save_model()
            write_run_report(self.run)
        log(INFO, "Report: %s", self.run.report)

    def _round(self, server_round: int) -> None:
        started = time.perf_counter()
        drop_old_messages()
        if self.settings.dp_epsilon:
            write_text(self.run.spent, str(server_round))
        sent = to_record(self.weights)
        messages = self.tapped.configure_train(server_round, sent, ConfigRecord(), self.grid)
        replies = exchange(self.grid, messages, self.settings.round_timeout)
        try:
            arrays, metrics = self.tapped.aggregate_train(server_round, replies.values())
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

    def _skip_spent_round(self) -> None:
        """Clients may have answered a DP round that was cut off. Asking again would spend twice."""
        if self.run.spent.exists() and int(self.run.spent.read_bytes()) > self.finished:
            empty = {"seconds": 0.0, "clients": 0, "upload_bytes": 0, "lost": True}
            self._finish({"round": self.finished + 1, **empty}, self.weights)

    def _finish(self, row: Row, weights: np.ndarray) -> None:
        server_round = self.finished = row["round"]
        self.weights = weights
        if self.settings.dp_epsilon:
            row["epsilon"] = self._epsilon()
        if self.settings.evaluates(server_round):
            row |= self._evaluate()
        self.run.append_metrics(row)  # before the checkpoint: a resume drops lines, never adds
        if self.settings.dp_epsilon or self.settings.on_sites or self.checkpoint.is_due():
            self.checkpoint.save(self.finished, self.weights)
        log(INFO, "%s", json.dumps(row))

    def _epsilon(self) -> float:
        """The most that any client has spent, as if it had taken part in every round."""
        sizes = {member.examples for member in self.roster.members.values()} - {0}
        spent = (mechanism(self.settings, images).spending(self.finished) for images in sizes)
        budget = self.settings.dp_epsilon or 0.0
        return max((epsilon([each], self.settings.dp_delta) for each in spent), default=budget)

    def _evaluate(self) -> Row:
        if self.store:
            self.network.load(self.weights)
            scores: Row = self.network.evaluate(self.store.test_batches(self.plan.model.image_size))
        else:
            arrays, config = to_record(self.weights), ConfigRecord()
            messages = self.strategy.configure_evaluate(self.finished, arrays, config, self.grid)
            replies = exchange(self.grid, messages, self.settings.round_timeout)
            scores = dict(self.strategy.aggregate_evaluate(self.finished, replies.values()) or {})
        return {name: score for name, score in scores.items() if math.isfinite(score)}

    def _save_model(self) -> None:
        self.network.load(self.weights)
        state = self.network.model.state_dict()
        tensors = {name: tensor.cpu().clone() for name, tensor in state.items()}
        about = {
            "model": self.plan.model.model_dump_json(),
            "classes": json.dumps(self.plan.classes),
        }
        with replacing(self.run.model) as scratch:
            scratch.write_bytes(save(tensors, {"version": "1", **about}))


@contextmanager
def exclusive(run: RunFolder) -> Iterator[None]:
    """Hold the run against a second writer, and clear what a killed one left half written."""
    with lock_folder(run.path, f"{run.path} is still running in another process."):
        for scratch in run.path.glob(".*.safetensors.*"):
            scratch.unlink()
        yield
