"""How the tap reads an app's messages."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from flwr.app import ArrayRecord, RecordDict

from flrsp.captures.capture import Broadcast, Recipe, Stored
from flrsp.errors import BadInputError
from flrsp.strategies.mod_replies import header_in, metric_in, update_in
from flrsp.strategies.strategy import FlrspStrategy
from flrsp.updates import named_arrays, wire
from flrsp.updates.update import DenseReply, Update


class Reader(Protocol):
    """Knows how one app lays out its messages."""

    def broadcast(self, server_round: int, arrays: ArrayRecord) -> Stored: ...

    def client(self, node: int) -> str: ...

    def update(self, content: RecordDict, sent: Stored) -> Update: ...


@dataclass(frozen=True)
class StateReader:
    """Any app whose messages hold one record of arrays, with or without `FlrspMod`."""

    weight_key: str

    def broadcast(self, server_round: int, arrays: ArrayRecord) -> Stored:
        state = named_arrays.state_of({"sent": arrays})
        layout = named_arrays.layout_of(state)
        return Stored(server_round, layout, named_arrays.flatten(layout, state))

    def client(self, node: int) -> str:
        return f"node {node}"

    def update(self, content: RecordDict, sent: Stored) -> Update:
        if header_in(content):
            return update_in(content)
        values = named_arrays.flatten(sent.layout, named_arrays.state_of(content.array_records))
        # Without a count it is stored with none, and an audit then refuses to judge it.
        examples = metric_in(content, wire.EXAMPLES) or metric_in(content, self.weight_key) or 0
        everything = np.packbits(np.ones(len(values), bool))
        return DenseReply(values, everything, len(values), int(examples))


@dataclass(frozen=True)
class AppReader:
    """Our own app."""

    strategy: FlrspStrategy

    def broadcast(self, server_round: int, arrays: ArrayRecord) -> Broadcast:
        """Of a sealed round, without the weights: the server does not know them."""
        model, members = self.strategy.model, self.strategy.roster.members.values()
        side = max((member.side for member in members), default=0) or model.job.model.image_size
        recipe = Recipe.of(self.strategy.settings, min(side, model.job.model.image_size))
        weights = np.empty(0, np.float32) if model.job.sealed else model.weights()
        assert weights is not None
        return Broadcast(server_round, model.layout, weights, model.job.model, recipe)

    def client(self, node: int) -> str:
        if node not in self.strategy.roster.members:
            raise BadInputError("it has not said who it is")
        return self.strategy.roster.members[node].name

    def update(self, content: RecordDict, sent: Stored) -> Update:
        return self.strategy.model.update_in(content)
