"""A strategy that stores what another one receives, for an audit."""

from collections.abc import Collection
from logging import WARNING
from pathlib import Path
from typing import Any

from flwr.app import ArrayRecord
from flwr.common import log

from flrsp.captures.files import write_round
from flrsp.errors import BadInputError
from flrsp.storage.files import require_unused
from flrsp.strategies.exchange import Answer
from flrsp.strategies.readers import Reader, StateReader
from flrsp.strategies.roster import client_order
from flrsp.strategies.wrapper import Wrapper


class Tap(Wrapper):
    """Wraps any strategy, and stores the updates of `rounds` in `folder`.

    It sees them before the strategy does, and changes nothing.
    """

    def __init__(
        self,
        strategy: Any,
        folder: Path | str,
        rounds: Collection[int],
        reader: Reader | None = None,
    ):
        super().__init__(strategy)
        if reader is None:  # our own app has checked its folder, and a resumed run adds to it
            require_unused(Path(folder))
        self._folder, self._rounds = Path(folder), rounds
        self._reader = reader or StateReader(self.weight_key())

    def sending(self, server_round: int, arrays: ArrayRecord) -> bool:
        if server_round in self._rounds:
            self._sent = self._reader.broadcast(server_round, arrays)
        return server_round in self._rounds

    def received(self, answers: dict[int, Answer]) -> None:
        updates = {}
        for node, content in answers.items():
            if isinstance(content, str):
                continue
            try:
                updates[self._reader.client(node)] = self._reader.update(content, self._sent)
            except BadInputError as error:
                log(WARNING, "The reply of node %s was not captured: %s", node, error)
        ordered = {client: updates[client] for client in sorted(updates, key=client_order)}
        write_round(self._folder, self._sent, ordered)
