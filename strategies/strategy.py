"""The FLRSP strategy, for FedSGD and FedAvg on one flat vector."""

import math
from collections.abc import Iterable, Mapping
from logging import INFO, WARNING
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
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from flrsp.config.plan import Plan
from flrsp.config.schedule import learning_rate
from flrsp.errors import BadInputError, FlrspError
from flrsp.model.layout import Layout
from flrsp.seeds import stream
from flrsp.strategies.aggregate import keep_variances_positive, masked_mean
from flrsp.strategies.exchange import content_of
from flrsp.strategies.roster import Roster
from flrsp.updates import wire
from flrsp.updates.update import Update


def to_record(weights: np.ndarray) -> ArrayRecord:
    return wire.fill(ArrayRecord(), Array, {"weights": weights})


def from_record(arrays: ArrayRecord) -> np.ndarray:
    return wire.decode_vector(arrays["weights"])


class FlrspStrategy(Strategy):
    """Averages each coordinate over the clients that shared it. One that nobody shared stays."""

    def __init__(self, plan: Plan, layout: Layout, roster: Roster):
        self.plan, self.settings, self.layout, self.roster = plan, plan.settings, layout, roster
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
        config = ConfigRecord({**config, "plan": self.plan.to_json(), "server-round": server_round})
        content, ttl = RecordDict({"arrays": arrays, "config": config}), self.settings.round_timeout
        self._asked = {name: Message(content, node, kind, ttl=ttl) for name, node in nodes.items()}
        return list(self._asked.values())

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        accepted = self._accept(server_round, replies)
        updates = [update for update, _ in accepted]
        settings = self.settings
        unbiased = self.layout.trained_size if settings.aggregation == "unbiased" else 0
        mean = masked_mean(updates, settings.weighting, unbiased, settings.mask_rate)
        weights = self._step(server_round, mean)
        metrics = MetricRecord(
            {"clients": len(updates), "upload_bytes": sum(update.nbytes for update in updates)}
        )
        if losses := [(loss, u.examples) for u, loss in accepted if math.isfinite(loss)]:
            values, examples = zip(*losses, strict=True)
            metrics["train_loss"] = float(np.average(values, weights=examples))
        return to_record(weights), metrics

    def _accept(self, server_round: int, replies: Iterable[Message]) -> list[tuple[Update, float]]:
        """The valid updates and their training losses, in client order."""
        answers = {reply.metadata.reply_to_message_id: reply for reply in replies}
        accepted, self.left_out = [], dict(self.roster.unknown)
        for name, question in self._asked.items():
            try:
                accepted.append(self._read(content_of(answers.get(question.metadata.message_id))))
            except BadInputError as error:
                self.left_out[name] = str(error)
                log(WARNING, "Round %d: left out client %s: %s", server_round, name, error)
        quorum = self.settings.quorum or max(1, math.ceil(len(self._asked) / 2))
        if len(accepted) < quorum:
            causes = "".join(f"\nClient {name}: {why}" for name, why in self.left_out.items())
            raise FlrspError(
                f"Round {server_round} got {len(accepted)} valid updates, below the quorum of "
                f"{quorum}.{causes}"
            )
        return accepted

    def _read(self, content: RecordDict) -> tuple[Update, float]:
        update = wire.decode_update(content)
        update.validate(self.layout.shared_size)
        loss = content.metric_records.get("metrics", MetricRecord()).get("train-loss")
        return update, loss if isinstance(loss, float) else math.nan

    def _step(self, server_round: int, mean: np.ndarray) -> np.ndarray:
        """The new weights. Running statistics are state, never scaled by the learning rate."""
        layout = self.layout
        if self.settings.algorithm == "fedsgd":
            mean[: layout.trained_size] *= -learning_rate(self.settings, server_round)
        mean += self._weights[: layout.shared_size]
        weights = np.concatenate([mean, self._weights[len(mean) :]]) if layout.fixed else mean
        keep_variances_positive({name: layout.view(weights, name) for name in layout.statistics})
        return weights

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
