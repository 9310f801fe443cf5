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

    def broadcast(self, server_round: int, arrays: ArrayRecord) -> Broadcast:
        model, layout = self.strategy.plan.model, self.strategy.layout
        side = max((member.side for member in self.strategy.roster.members.values()), default=0)
        protocol = Protocol.of(self.strategy.settings, side)
        return Broadcast(server_round, model, protocol, layout, from_record(arrays))

    def client(self, reply: Message) -> str:
        return self.strategy.roster.members[reply.metadata.src_node_id].name

    def update(self, reply: Message, sent: Broadcast) -> Update:
        return wire.decode_update(reply.content)
