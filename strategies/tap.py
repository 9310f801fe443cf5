"""A strategy that stores what another one receives, for an audit."""

from collections.abc import Collection, Iterable
from logging import WARNING
from pathlib import Path

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from flrsp.captures.capture import Stored, write_round
from flrsp.errors import BadInputError
from flrsp.storage.files import require_unused
from flrsp.strategies.readers import Reader, StateReader
from flrsp.strategies.roster import client_order
from flrsp.strategies.wrapper import Wrapper


class Tap(Wrapper):
    """Wraps any Message-API strategy, and stores the updates of `rounds` in `folder`.

    It sees them before the strategy does, and changes nothing.
    """

    def __init__(
        self,
        strategy: Strategy,
        folder: Path | str,
        rounds: Collection[int],
        reader: Reader | None = None,
    ):
        super().__init__(strategy)
        if reader is None:  # our own app has checked its folder, and a resumed run adds to it
            require_unused(Path(folder))
        self.folder, self.rounds, self.reader = Path(folder), rounds, reader or StateReader()
        self._sent: Stored | None = None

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
