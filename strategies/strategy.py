"""The FLRSP strategy, for FedSGD and FedAvg on one flat vector."""

import math
from collections.abc import Iterable, Iterator, Mapping
from logging import INFO
from typing import Any

import numpy as np
from flwr.app import (
    Array,
    ArrayRecord,
    ConfigRecord,
    Message,
    MessageType,
    MetricRecord,
    RecordDict,
)
from flwr.common import log
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from flrsp.config.job import Job
from flrsp.config.settings import Settings
from flrsp.errors import FlrspError, WorkerLostError
from flrsp.model.layout import Layout
from flrsp.seeds import stream
from flrsp.strategies.collector import Collector
from flrsp.strategies.exchange import Answer, answer_in
from flrsp.strategies.roster import Roster
from flrsp.updates import wire
from flrsp.updates.step import mean_of, moved, step_size
from flrsp.updates.sum import Sum
from flrsp.updates.update import Update


def to_record(weights: np.ndarray) -> ArrayRecord:
    return wire.fill(ArrayRecord(), Array, {"weights": weights})


def from_record(arrays: ArrayRecord) -> np.ndarray:
    return wire.decode_vector(arrays["weights"])


class FlrspStrategy(Strategy):
    """Averages each coordinate over the clients that shared it. One that nobody shared stays."""

    def __init__(self, settings: Settings, job: Job, layout: Layout, roster: Roster):
        self.settings, self.job, self.layout, self.roster = settings, job, layout, roster
        self.left_out: dict[str, str] = {}
        """The clients whose reply did not count in the last round, and why."""
        self._asked: dict[str, Message] = {}
        self._weights = np.empty(0, np.float32)

    def summary(self) -> None:
        log(INFO, "\t└──> %s, mask rate %s", self.settings.algorithm, self.settings.mask_rate)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self.roster.wait_for(grid, self.settings.quorum or 1)
        available = list(self.roster.available(grid).items())
        order = stream(self.settings.seed, "sample", server_round).permutation(len(available))
        chosen = sorted(order[: self.settings.sampled(len(available))])
        nodes = dict(available[position] for position in chosen)
        self._weights = from_record(arrays)
        return self._ask(MessageType.TRAIN, server_round, arrays, config, nodes)

    def _ask(
        self,
        kind: str,
        server_round: int,
        arrays: ArrayRecord,
        config: ConfigRecord,
        nodes: dict[str, int],
    ) -> list[Message]:
        """Messages expire with the round, so a site that comes back does no stale work."""
        config = ConfigRecord({**config, "job": self.job.to_json(), "server-round": server_round})
        content, ttl = RecordDict({"arrays": arrays, "config": config}), self.settings.round_timeout
        self._asked = {name: Message(content, node, kind, ttl=ttl) for name, node in nodes.items()}
        return list(self._asked.values())

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        training, layout = self.job.training, self.layout
        # Weights are taken relative to the heaviest client, so equal ones need no multiplication.
        heaviest = max(map(self._expected_weight, self._asked), default=1)

        def read(client: str, content: RecordDict) -> tuple[Update, float]:
            update = wire.decode_update(content)
            return update, training.weight(update.examples) / heaviest

        collector = Collector(self._asked, Sum(layout.shared_size), read)
        collector.collect(self._answers(replies))
        self.left_out = self.roster.unknown | collector.left_out
        self._require_quorum(server_round, len(collector.accepted))
        change = mean_of(collector.total, training, layout)
        if training.algorithm == "fedsgd":  # running statistics are never scaled
            change[: layout.trained_size] *= step_size(training, server_round)
        return to_record(moved(self._weights, change, layout)), _round_metrics(collector)

    def _expected_weight(self, client: str) -> int:
        member = self.roster.members[self._asked[client].metadata.dst_node_id]
        return self.job.training.weight(self.job.training.images_in_update(member.examples))

    def _answers(self, replies: Iterable[Message]) -> Iterator[tuple[str, Answer]]:
        """The SuperLink itself answers for a lost node, so only the question tells whose it is."""
        for reply in replies:
            from_the_engine = reply.has_error() and reply.error.code == ErrorCode.UNKNOWN
            if from_the_engine and not self.settings.on_sites:
                raise WorkerLostError(reply.error.reason)
            for client, question in self._asked.items():
                if question.metadata.message_id == reply.metadata.reply_to_message_id:
                    yield client, answer_in(reply)

    def _require_quorum(self, server_round: int, accepted: int) -> None:
        quorum = self.settings.quorum or max(1, math.ceil(len(self._asked) / 2))
        if accepted < quorum:
            causes = "".join(f"\nClient {name}: {why}" for name, why in self.left_out.items())
            raise FlrspError(
                f"Round {server_round} got {accepted} valid updates, below the quorum of "
                f"{quorum}.{causes}"
            )

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Only those whose update just counted are asked, so a lost site costs one timeout."""
        answered = {
            n: m.metadata.dst_node_id for n, m in self._asked.items() if n not in self.left_out
        }
        if not self.settings.on_sites or self.settings.dp_epsilon:
            return []
        return self._ask(MessageType.EVALUATE, server_round, arrays, config, answered)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """The mean over all of the sites' test images."""
        keys = (wire.EXAMPLES, "accuracy", "loss")
        reports: list[Mapping[str, Any]] = [
            r.content.metric_records.get("metrics", {}) for r in replies if r.has_content()
        ]
        rows = [[report.get(key) for key in keys] for report in reports]
        valid = sorted(row for row in rows if all(isinstance(x, int | float) for x in row))
        examples, accuracy, loss = np.array(valid, float).reshape(-1, 3).T
        if not examples.sum() > 0:
            return None
        scores = {"accuracy": accuracy, "loss": loss}
        return MetricRecord({k: float(np.average(v, weights=examples)) for k, v in scores.items()})


def _round_metrics(collector: Collector) -> MetricRecord:
    accepted = collector.accepted.values()
    metrics = MetricRecord(
        {"clients": len(accepted), "upload_bytes": sum(reply.nbytes for reply in accepted)}
    )
    losses, examples = [], []
    for reply in accepted:
        loss = reply.metrics.get("metrics", MetricRecord()).get("train-loss")
        if isinstance(loss, float) and math.isfinite(loss):
            losses.append(loss)
            examples.append(reply.examples)
    if losses:
        metrics["train_loss"] = float(np.average(losses, weights=examples))
    return metrics
