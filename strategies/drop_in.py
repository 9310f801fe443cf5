"""FLRSP's server side in place of Flower's FedAvg."""

from collections.abc import Iterable

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from flrsp.strategies.exchange import answer_in
from flrsp.strategies.mod_replies import collect_replies
from flrsp.updates import named_arrays


class Flrsp(FedAvg):
    """Flower's FedAvg, with its arguments, for clients that run `FlrspMod`.

    Each coordinate is averaged over the clients that shared it. Integer arrays stay as they are.
    """

    _sent: ArrayRecord

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._sent = arrays
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        by_node = {reply.metadata.src_node_id: reply for reply in replies}
        state = named_arrays.state_of({"sent": self._sent})
        layout = named_arrays.layout_of(state)
        answers = {node: answer_in(reply) for node, reply in by_node.items()}
        collector = collect_replies(answers, layout, self.weighted_by_key)
        if not collector.accepted:
            return None, None
        state = named_arrays.moved_state(state, layout, collector.total.mean())
        contents = [by_node[int(node)].content for node in collector.accepted]
        arrays = ArrayRecord({name: Array(array) for name, array in state.items()})
        return arrays, self.train_metrics_aggr_fn(contents, self.weighted_by_key)
