"""How the tap reads an app's messages."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from flwr.app import ArrayRecord, Message

from flrsp.captures.capture import Broadcast, Recipe, Stored
from flrsp.strategies.strategy import FlrspStrategy, from_record
from flrsp.updates import named_arrays, wire
from flrsp.updates.update import DenseReply, Update


class Reader(Protocol):
    """Knows how one app lays out its messages."""

    def broadcast(self, server_round: int, arrays: ArrayRecord) -> Stored: ...

    def client(self, reply: Message) -> str: ...

    def update(self, reply: Message, sent: Stored) -> Update: ...


class StateReader:
    """Any app whose messages hold one record of named arrays, with or without `FlrspMod`."""

    def broadcast(self, server_round: int, arrays: ArrayRecord) -> Stored:
        state = named_arrays.state_of({"sent": arrays})
        layout = named_arrays.layout_of(state)
        return Stored(server_round, layout, named_arrays.flatten(layout, state))

    def client(self, reply: Message) -> str:
        return f"node {reply.metadata.src_node_id}"

    def update(self, reply: Message, sent: Stored) -> Update:
        if wire.UPDATE in reply.content:
            return wire.decode_update(reply.content)
        values = named_arrays.flatten(
            sent.layout, named_arrays.state_of(reply.content.array_records)
        )
        counts = (m.get(wire.EXAMPLES) for m in reply.content.metric_records.values())
        examples = next((int(count) for count in counts if isinstance(count, int | float)), 1)
        return DenseReply(values, np.packbits(np.ones(len(values), bool)), len(values), examples)


@dataclass(frozen=True)
class AppReader:
    """Our own app."""

    strategy: FlrspStrategy

    def broadcast(self, server_round: int, arrays: ArrayRecord) -> Broadcast:
        model, layout = self.strategy.plan.model, self.strategy.layout
        side = max((member.side for member in self.strategy.roster.members.values()), default=0)
        recipe = Recipe.of(self.strategy.settings, side)
        return Broadcast(server_round, layout, from_record(arrays), model, recipe)

    def client(self, reply: Message) -> str:
        return self.strategy.roster.members[reply.metadata.src_node_id].name

    def update(self, reply: Message, sent: Stored) -> Update:
        return wire.decode_update(reply.content)
