"""How the tap reads the messages of our own app."""

from dataclasses import dataclass

from flwr.app import ArrayRecord, Message

from flrsp import wire
from flrsp.capture import Broadcast, Protocol
from flrsp.update import Update
from strategies.strategy import FlrspStrategy, from_record


@dataclass(frozen=True)
class AppReader:
    strategy: FlrspStrategy
    protocol: Protocol

    def broadcast(self, server_round: int, arrays: ArrayRecord) -> Broadcast:
        model, layout = self.strategy.plan.model, self.strategy.layout
        return Broadcast(server_round, model, self.protocol, layout, from_record(arrays))

    def client(self, reply: Message) -> str:
        return self.strategy.roster.names[reply.metadata.src_node_id]

    def update(self, reply: Message, sent: Broadcast) -> Update:
        return wire.decode_update(reply.content)
