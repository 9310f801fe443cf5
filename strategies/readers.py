"""How the tap reads an app's messages."""

import typing
from dataclasses import dataclass

import numpy as np
from flwr.app import ArrayRecord, Message

from flrsp import states, wire
from flrsp.capture import Broadcast, Protocol, Stored
from flrsp.update import DenseReply, Update
from strategies.strategy import FlrspStrategy, from_record


class Reader(typing.Protocol):
    """Knows how one app lays out its messages."""

    def broadcast(self, server_round: int, arrays: ArrayRecord) -> Stored: ...

    def client(self, reply: Message) -> str: ...

    def update(self, reply: Message, sent: Stored) -> Update: ...


class StateReader:
    """Any app whose messages hold one record of named arrays, with or without `FlrspMod`."""

    def broadcast(self, server_round: int, arrays: ArrayRecord) -> Stored:
        state = states.state_of({"sent": arrays})
        layout = states.layout_of(state)
        return Stored(server_round, layout, states.flatten(layout, state))

    def client(self, reply: Message) -> str:
        return f"node {reply.metadata.src_node_id}"

    def update(self, reply: Message, sent: Stored) -> Update:
        if wire.UPDATE in reply.content:
            return wire.decode_update(reply.content)
        values = states.flatten(sent.layout, states.state_of(reply.content.array_records))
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
        protocol = Protocol.of(self.strategy.settings, side)
        return Broadcast(server_round, layout, from_record(arrays), model, protocol)

    def client(self, reply: Message) -> str:
        return self.strategy.roster.members[reply.metadata.src_node_id].name

    def update(self, reply: Message, sent: Stored) -> Update:
        return wire.decode_update(reply.content)
