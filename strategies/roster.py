"""Which client each Flower node is."""

import time

from flwr.app import ConfigRecord, Message, MessageType, RecordDict
from flwr.serverapp import Grid

from flrsp.errors import FlrspError
from flrsp.plan import Plan
from strategies.exchange import exchange


def client_order(name: str) -> tuple[int, str]:
    """A fixed order of clients, in which client 2 comes before client 10."""
    return len(name), name


def count_nodes(grid: Grid) -> int:
    """The number of simulated nodes, which Flower registers while the ServerApp starts."""
    before = 0
    while (count := len(list(grid.get_node_ids()))) != before or not count:
        before = count
        time.sleep(0.2)
    return count


class Roster:
    def __init__(self, plan: Plan):
        self.plan = plan
        self.names: dict[int, str] = {}
        self.examples: dict[int, int] = {}

    def available(self, grid: Grid) -> dict[str, int]:
        """The node of each client that is online and has images, in client order."""
        online = list(grid.get_node_ids())
        content = RecordDict({"config": ConfigRecord({"plan": self.plan.to_json()})})
        unknown = [node for node in online if node not in self.names]
        queries = [Message(content, node, MessageType.QUERY) for node in unknown]
        for reply in exchange(grid, queries, self.plan.settings.round_timeout):
            if reply.has_error():
                raise FlrspError(f"A client could not start: {reply.error.reason}")
            about, node = reply.content["client"], reply.metadata.src_node_id
            self.names[node], self.examples[node] = str(about["name"]), int(str(about["examples"]))
        ready = {self.names[node]: node for node in online if self.examples.get(node)}
        return {name: ready[name] for name in sorted(ready, key=client_order)}
