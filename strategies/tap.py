"""A strategy that stores what another one receives, for an audit."""

from collections.abc import Collection, Iterable
from logging import WARNING
from pathlib import Path
from typing import Protocol

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from flrsp.capture import Broadcast, write_round
from flrsp.errors import BadInputError
from flrsp.update import Update
from strategies.roster import client_order
from strategies.wrapper import Wrapper


class Reader(Protocol):
    """Knows how one app lays out its messages."""

    def broadcast(self, server_round: int, arrays: ArrayRecord) -> Broadcast: ...

    def client(self, reply: Message) -> str: ...

    def update(self, reply: Message, sent: Broadcast) -> Update: ...


class Tap(Wrapper):
    """Stores the updates of `rounds` before the strategy sees them, and changes nothing."""

    def __init__(self, strategy: Strategy, folder: Path, rounds: Collection[int], reader: Reader):
        super().__init__(strategy)
        self.folder, self.rounds, self.reader = folder, rounds, reader
        self._sent: Broadcast | None = None

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        messages = super().configure_train(server_round, arrays, config, grid)
        wanted = server_round in self.rounds
        self._sent = self.reader.broadcast(server_round, arrays) if wanted else None
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        replies = list(replies)
        if self._sent:
            updates = {}
            for reply in (reply for reply in replies if reply.has_content()):
                client = self.reader.client(reply)
                try:
                    updates[client] = self.reader.update(reply, self._sent)
                except BadInputError as error:
                    log(WARNING, "The reply of client %s was not captured: %s", client, error)
            ordered = {client: updates[client] for client in sorted(updates, key=client_order)}
            write_round(self.folder, self._sent, ordered)
        return super().aggregate_train(server_round, replies)
