"""The server's side of a run: rounds, evaluation and checkpoints."""

import json
import math
import time
from collections.abc import Callable, Iterable
from logging import INFO

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.common import log

from flrsp.config.privacy import epsilon, mechanism
from flrsp.errors import DIVERGED, FlrspError
from flrsp.memory import drop_old_messages
from flrsp.storage.run_folder import Row, RunFolder
from flrsp.strategies.exchange import Mailbox
from flrsp.strategies.readers import AppReader
from flrsp.strategies.strategy import BelowQuorumError, FlrspStrategy
from flrsp.strategies.tap import Tap

Score = Callable[[np.ndarray, int], dict[str, float]]
"""The server's own evaluation of the weights after a round."""
TRIES = 3
"""Of a round that fails because a site went away in the middle of it, as in a restart."""
SLOW_SECONDS = 60
"""After so long, the server says whose reply it is waiting for."""
SPENT_REPLIES = 8
"""So many may wait for the garbage collector after they have been added."""


class Federation:
    """Drives the strategy from the last checkpoint on; `Strategy.start` always counts from 1."""

    def __init__(
        self,
        run: RunFolder,
        strategy: FlrspStrategy,
        mailbox: Mailbox,
        score: Score,
        on_round: Callable[[Row], None],
    ):
        self.on_round = on_round
        self.run, self.strategy, self.mailbox, self.score = run, strategy, mailbox, score
        self.settings, self.model, self.roster = strategy.settings, strategy.model, strategy.roster
        self.tapped = Tap(strategy, run.captures, self.settings.capture_rounds, AppReader(strategy))
        self._waiting_for: dict[str, str] | None = None

    def train(self) -> None:
        model, settings = self.model, self.settings
        spent = self._record_spent_rounds()
        self.run.rewind_metrics(model.round)
        next_round = min(model.round + 1, settings.rounds)
        self.roster.wait_for(settings.clients, next_round, self._tell_waiting)
        self._finish_last_round_again()
        while model.round < settings.rounds:
            if model.round < spent:
                model.round += 1
                self._finish({"seconds": 0.0, "clients": 0, "upload_bytes": 0, "lost": True})
            else:
                self._finish(self._round(model.round + 1))
        model.save()

    def _record_spent_rounds(self) -> int:
        """Under DP, the rounds that cannot be asked again without spending twice."""
        if not self.settings.dp_epsilon:
            return 0
        spent = min(self.run.rounds_spent(self.model.round), self.settings.rounds)
        self.run.mark_spent(spent)
        sites_resend = self.settings.on_sites and self.run.facts().job is not None
        return self.model.round if sites_resend and spent == self.model.round + 1 else spent

    def _finish_last_round_again(self) -> None:
        """A sealed sum is stored before its round is evaluated, so a stop can fall in between."""
        rows = self.run.metrics()[0]
        if self.model.round > (rows[-1]["round"] if rows else 0) and self.model.last_metrics:
            self._finish({"seconds": 0.0, **self.model.last_metrics})

    def _round(self, server_round: int) -> Row:
        for tries_left in reversed(range(TRIES)):
            self.roster.wait_for(self.settings.quorum or 1, server_round, self._tell_waiting)
            try:
                return self._try_round(server_round)
            except FlrspError as error:
                self.model.save()
                may_pass = isinstance(error, BelowQuorumError) and self.strategy.lost_contact
                if not may_pass or not tries_left:
                    raise
        raise AssertionError("the last try returns or raises")

    def _try_round(self, server_round: int) -> Row:
        started, grid = time.perf_counter(), self.mailbox.grid
        drop_old_messages()
        messages = self.tapped.configure_train(server_round, ArrayRecord(), ConfigRecord(), grid)
        if self.settings.dp_epsilon:
            self.run.mark_spent(server_round)
        _, metrics = self.tapped.aggregate_train(server_round, self._exchange(messages))
        row: Row = {"seconds": time.perf_counter() - started, **(metrics or {})}
        if self.strategy.left_out:
            row["left_out"] = self.strategy.left_out
        return row

    def _exchange(self, messages: Iterable[Message]) -> Iterable[Message]:
        def on_wait(seconds: float, questions: list[Message]) -> None:
            if self.settings.on_sites and seconds > SLOW_SECONDS:
                slow = [name for name, asked in self.strategy.asked.items() if asked in questions]
                self._tell_waiting(dict.fromkeys(slow, "it has yet to reply"))

        timeout = self.settings.round_timeout
        replies = self.mailbox.exchange(messages, timeout, self.strategy.ask_again, on_wait)
        for count, reply in enumerate(replies, 1):
            yield reply
            if count % SPENT_REPLIES == 0:
                drop_old_messages()
        self._tell_waiting({})

    def _tell_waiting(self, causes: dict[str, str]) -> None:
        if self.settings.on_sites and causes != self._waiting_for:
            self.run.write_waiting(causes)
            self._waiting_for = causes
            for site, cause in causes.items():
                log(INFO, "Waiting for %s: %s", site, cause)

    def _finish(self, row: Row) -> None:
        row = {"round": self.model.round, **row}
        if self.settings.dp_epsilon:
            row["epsilon"] = self._epsilon()
        if self.settings.evaluates(self.model.round):
            row |= self._evaluate()
        self.run.append_metrics(row)  # before the checkpoint: a resume drops lines, never adds
        can_be_repeated = not self.settings.dp_epsilon and not self.settings.on_sites
        self.model.save(only_if_due=can_be_repeated)
        log(INFO, "%s", json.dumps(row))
        self.on_round(row)

    def _epsilon(self) -> float:
        """The most that any client has spent, as if it had taken part in every round."""
        training, sizes = self.model.job.training, self.roster.sizes - {0}
        spent = (mechanism(training, images).spending(self.model.round) for images in sizes)
        budget = training.dp_epsilon or 0.0
        return max((epsilon([each], training.dp_delta) for each in spent), default=budget)

    def _evaluate(self) -> Row:
        weights = self.model.weights()
        scores: Row = self.score(weights, self.model.round) if weights is not None else {}
        self._require_finite(scores)
        is_last = self.model.round == self.settings.rounds
        if self.settings.on_sites and (is_last or not self.settings.test_data):
            scores |= self._evaluate_at_sites(is_last)
        return scores

    def _evaluate_at_sites(self, is_last: bool) -> Row:
        strategy, server_round, grid = self.strategy, self.model.round, self.mailbox.grid
        self.roster.wait_for(0, server_round, self._tell_waiting)
        messages = strategy.configure_evaluate(server_round, ArrayRecord(), ConfigRecord(), grid)
        scores: Row = dict(
            strategy.aggregate_evaluate(server_round, self._exchange(messages)) or {}
        )
        self._require_finite(scores)
        if strategy.asked and all(DIVERGED in strategy.unscored.get(c, "") for c in strategy.asked):
            self._require_finite({"loss": math.nan})
        if finite := {c: s for c, s in strategy.site_scores.items() if math.isfinite(s["loss"])}:
            scores["sites"] = finite
        if is_last and (missed := self.roster.absent() | strategy.unscored):
            scores["without_model"] = missed
        return scores

    def _require_finite(self, scores: dict[str, float]) -> None:
        if not all(map(math.isfinite, scores.values())):
            raise FlrspError(
                f"{DIVERGED}: after round {self.model.round} the model gives NaN or infinite "
                f"values. Start a new run with a learning rate below lr={self.settings.lr:g}."
            )
