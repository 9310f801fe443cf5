"""FLRSP's server side for any Message-API app."""

from collections.abc import Iterable
from logging import WARNING

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from flrsp.errors import BadInputError, FlrspError
from flrsp.strategies.aggregate import keep_variances_positive, masked_mean
from flrsp.strategies.exchange import content_of
from flrsp.updates import named_arrays, wire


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
        state = named_arrays.state_of({"sent": self._sent})
        layout, updates, contents, causes = named_arrays.layout_of(state), [], [], []
        for reply in sorted(replies, key=lambda reply: reply.metadata.src_node_id):
            try:
                update = wire.decode_update(content_of(reply))
                update.validate(layout.size)
            except BadInputError as error:
                causes.append(f"Node {reply.metadata.src_node_id}: {error}")
                log(WARNING, "Round %d left out a reply. %s", server_round, causes[-1])
            else:
                updates.append(update)
                contents.append(reply.content)
        if not updates and causes:
            raise FlrspError(
                "\n".join(["No reply could be used. Do clients run FlrspMod?", *causes])
            )
        if not updates:
            return None, None
        change = masked_mean(updates)
        for name in layout.shapes:
            state[name] = np.asarray(state[name] + layout.view(change, name), state[name].dtype)
        keep_variances_positive({name: state[name] for name in layout.statistics})
        arrays = ArrayRecord({name: Array(array) for name, array in state.items()})
        return arrays, self.train_metrics_aggr_fn(contents, self.weighted_by_key)
