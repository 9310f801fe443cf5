"""Accepting replies and adding them up: the one path under every strategy."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from logging import WARNING

from flwr.app import MetricRecord, RecordDict
from flwr.common import log

from flrsp.errors import BadInputError
from flrsp.strategies.exchange import LATE, Answer
from flrsp.updates.sum import Sum
from flrsp.updates.update import Update

Read = Callable[[str, RecordDict], tuple[Update, float]]
"""From a client's name and its reply to its update and its weight. Raises `BadInputError`."""


@dataclass(frozen=True)
class Accepted:
    """What remains of a reply once its values have been added."""

    examples: int
    nbytes: int
    metrics: dict[str, MetricRecord]


class Collector:
    """Adds replies in a fixed order of clients, so that their order of arrival changes no bit.

    A reply is added and let go as soon as every client before it has answered.
    """

    def __init__(self, clients: Iterable[str], total: Sum, read: Read):
        self.total, self._read = total, read
        self._waiting_for = deque(clients)
        self._early: dict[str, Answer] = {}
        self.accepted: dict[str, Accepted] = {}
        self.left_out: dict[str, str] = {}
        """The clients whose reply did not count, and why."""

    def collect(self, answers: Iterable[tuple[str, Answer]]) -> None:
        for client, answer in answers:
            self._early[client] = answer
            while self._waiting_for and self._waiting_for[0] in self._early:
                self._add_next()
        while self._waiting_for:
            self._add_next()

    def _add_next(self) -> None:
        client = self._waiting_for.popleft()
        answer = self._early.pop(client, LATE)
        try:
            if isinstance(answer, str):
                raise BadInputError(answer)
            update, weight = self._read(client, answer)
            update.validate(self.total.size)
        except BadInputError as error:
            self.left_out[client] = str(error)
            log(WARNING, "Left out client %s: %s", client, error)
            return
        self.total.add(update, weight)
        metrics = dict(answer.metric_records)
        self.accepted[client] = Accepted(update.examples, update.nbytes, metrics)
