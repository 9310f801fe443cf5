"""Which client each Flower node is."""

import time
from dataclasses import dataclass

from flwr.app import ConfigRecord, Message, MessageType, RecordDict
from flwr.serverapp import Grid

from flrsp.config.job import Job
from flrsp.errors import BadInputError
from flrsp.strategies.exchange import LATE, answer_in, exchange


@dataclass(frozen=True)
class Member:
    name: str
    examples: int
    side: int
    """The resolution of its images."""


def client_order(name: str) -> tuple[int, str]:
    """A fixed order of clients, in which client 2 comes before client 10."""
    return len(name), name


def count_nodes(grid: Grid) -> int:
    """The number of simulated nodes, which Flower registers while the ServerApp starts."""
    before = 0
    while True:
        count = len(list(grid.get_node_ids()))
        if count and count == before:
            return count
        before = count
        time.sleep(0.2)


class Roster:
    def __init__(self, job: Job, timeout: float | None):
        self.job, self.timeout = job, timeout
        self.members: dict[int, Member] = {}
        self.unknown: dict[str, str] = {}
        """Nodes that are online but did not say who they are, and why."""

    def wait_for(self, grid: Grid, nodes: int) -> None:
        """Until so many nodes are online, for one round's timeout at the most."""
        deadline = time.monotonic() + (self.timeout or 0)
        while len(list(grid.get_node_ids())) < nodes and time.monotonic() < deadline:
            time.sleep(0.5)

    def available(self, grid: Grid) -> dict[str, int]:
        """The node of each client that is online and has images, in client order."""
        online, self.unknown = list(grid.get_node_ids()), {}
        self._introduce(grid, [node for node in online if node not in self.members])
        ready: dict[str, int] = {}
        for node, member in self.members.items():
            if node not in online or not member.examples:
                continue
            if member.name in ready:
                self.unknown[f"node {node}"] = f"another node is already called {member.name}"
            else:
                ready[member.name] = node
        return {name: ready[name] for name in sorted(ready, key=client_order)}

    def _introduce(self, grid: Grid, nodes: list[int]) -> None:
        content = RecordDict({"config": ConfigRecord({"job": self.job.to_json()})})
        queries = [Message(content, node, MessageType.QUERY, ttl=self.timeout) for node in nodes]
        replies = exchange(grid, queries, self.timeout)
        answers = {reply.metadata.reply_to_message_id: answer_in(reply) for reply in replies}
        for node, query in zip(nodes, queries, strict=True):
            answer = answers.get(query.metadata.message_id, LATE)
            try:
                if isinstance(answer, str):
                    raise BadInputError(answer)
                about = {key: str(value) for key, value in answer["client"].items()}
                self.members[node] = Member(
                    about["name"], int(about["examples"]), int(about["side"])
                )
            except (BadInputError, KeyError, ValueError) as error:
                self.unknown[f"node {node}"] = str(error)
