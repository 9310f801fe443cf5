"""The FLRSP strategy, for FedSGD and FedAvg on one flat vector, plain or sealed."""

import math
from collections.abc import Iterable, Iterator
from logging import INFO
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from flrsp.config.settings import Settings
from flrsp.errors import BehindError, FlrspError, SealError
from flrsp.messages.instruction import Kind, Order
from flrsp.seeds import stream
from flrsp.strategies.exchange import GONE, LATE, Answer, answer_in
from flrsp.strategies.global_model import GlobalModel
from flrsp.strategies.instructions import Instructor, Packed
from flrsp.strategies.roster import Roster
from flrsp.strategies.scores import mean_scores, round_metrics, scores_in


class BelowQuorumError(FlrspError):
    def __init__(self, opening: str, causes: dict[str, str]):
        super().__init__(opening + "".join(f"\nClient {c}: {why}" for c, why in causes.items()))


class FlrspStrategy(Strategy):
    """Averages each coordinate over the clients that shared it. One that nobody shared stays.

    The global model is `model`, not Flower's `arrays`, since a sealed one is no array.
    """

    def __init__(
        self, settings: Settings, model: GlobalModel, roster: Roster, instructor: Instructor
    ):
        self.settings, self.model = settings, model
        self.roster, self.instructor = roster, instructor
        self.left_out: dict[str, str] = {}
        """The clients that did not count in the last round, and why."""
        self.site_scores: dict[str, dict[str, float]] = {}
        self.unscored: dict[str, str] = {}
        """The sites that did not answer the last evaluation, and why."""
        self.asked: dict[str, Message] = {}
        self._clients: dict[str, str] = {}
        self._asked_twice: set[str] = set()
        self._details: dict[str, dict[str, Any]] = {}
        self._weights: dict[str, int] = {}
        self._holds: dict[str, int] = {}
        """The round of the last weights that each client was sent."""

    def summary(self) -> None:
        log(INFO, "\t└──> %s, mask rate %s", self.settings.algorithm, self.settings.mask_rate)

    @property
    def lost_contact(self) -> bool:
        """Whether a site went away in the middle of the last round."""
        return any(self.left_out.get(client) == GONE for client in self.asked)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        ready, training, self.asked = list(self.roster.ready().items()), self.model.job.training, {}
        self.left_out = self.roster.absent()
        quorum = self.settings.quorum or 1
        if len(ready) < quorum:
            opening = (
                f"Round {server_round} has {len(ready)} clients, below the quorum of {quorum}."
            )
            raise BelowQuorumError(opening, self.left_out)
        order = stream(self.settings.seed, "sample", server_round).permutation(len(ready))
        chosen = sorted(order[: max(quorum, self.settings.sampled(len(ready)))])
        nodes = dict(ready[position] for position in chosen)
        self._weights = {
            client: training.weight(training.images_in_update(self.roster.members[node].examples))
            for client, node in nodes.items()
        }
        self._details = {client: {"total": sum(self._weights.values())} for client in nodes}
        if self.model.wants_checkpoint:  # by turns, so that no site always has the extra upload
            self._details[list(nodes)[server_round % len(nodes)]]["wants_checkpoint"] = True
        return self._ask("train", server_round, nodes)

    def _ask(self, kind: Kind, server_round: int, nodes: dict[str, int]) -> list[Message]:
        self.asked, packed = {}, dict[int | None, Packed]()
        for client, node in nodes.items():
            holds = self._holds.get(client) if self.model.job.sealed else None
            if holds not in packed:
                packed[holds] = self.instructor.pack(self.model.parcel_for(holds))
            details = self._details.get(client, {})
            self.asked[client] = self.instructor.message(
                kind, node, server_round, packed[holds], **details
            )
        self._asked_twice = set()
        return list(self.asked.values())

    def ask_again(self, question: Message, reply: Message) -> Message | None:
        """A client that has lost the weights gets all that leads to them, within the same round."""
        client = self._client_of(reply)
        if answer_in(reply) != BehindError.TEXT or not client or client in self._asked_twice:
            return None
        self._asked_twice.add(client)
        everything = self.instructor.pack(self.model.parcel_for(None))
        node, details = question.metadata.dst_node_id, self._details.get(client, {})
        order = Order.from_json(str(question.content["config"]["order"]), "Our order")
        self.asked[client] = self.instructor.message(
            order.kind, node, order.round, everything, **details
        )
        return self.asked[client]

    def _client_of(self, reply: Message) -> str | None:
        """The SuperLink itself answers for a lost node, so only the question tells whose it is."""
        question_id = reply.metadata.reply_to_message_id
        if question_id not in self._clients:  # questions get their ids only when they are sent
            self._clients = {asked.metadata.message_id: c for c, asked in self.asked.items()}
        return self._clients.get(question_id)

    def _answers(self, replies: Iterable[Message]) -> Iterator[tuple[str, Answer]]:
        for reply in replies:
            client, answer = self._client_of(reply), answer_in(reply)
            if client is None:
                continue
            if isinstance(answer, str) and SealError.OPENING in answer:
                raise FlrspError(f"The run cannot go on. Client {client}: {answer}")
            if not isinstance(answer, str):
                self._holds[client] = self.model.parcel_round
            yield client, answer

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[None, MetricRecord]:
        collector = self.model.collector(self._weights)
        collector.collect(self._answers(replies))
        self.left_out |= collector.left_out
        for client, cause in collector.left_out.items():
            if self.settings.on_sites and cause != LATE:
                self.roster.forget(self.asked[client].metadata.dst_node_id)
        valid = len(collector.accepted)
        quorum = self.settings.quorum or max(1, math.ceil(len(self.asked) / 2))
        if valid < quorum:
            opening = (
                f"Round {server_round} got {valid} valid updates, below the quorum of {quorum}."
            )
            raise BelowQuorumError(opening, self.left_out)
        metrics = round_metrics(collector)
        self.model.advance(server_round, collector, metrics)
        return None, MetricRecord(metrics)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """It also brings the sites the final model. One that was late just now is asked only at
        the end, so that it costs a round one timeout and not two."""
        is_last = server_round == self.settings.rounds
        nodes = {
            client: node
            for client, node in self.roster.ready().items()
            if is_last or (client in self.asked and client not in self.left_out)
        }
        self._details = {}
        return self._ask("evaluate", server_round, nodes)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """The mean over all of the sites' test images."""
        answers = dict.fromkeys(self.asked, LATE) | dict(self._answers(replies))
        self.unscored = {c: answer for c, answer in answers.items() if isinstance(answer, str)}
        reported = {c: scores_in(a) for c, a in answers.items() if not isinstance(a, str)}
        self.site_scores = {client: scores for client, scores in sorted(reported.items()) if scores}
        return MetricRecord({**mean_scores(self.site_scores)}) if self.site_scores else None
