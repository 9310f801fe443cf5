"""Our ClientApp with the training taken out: it loads the weights, masks them and replies."""

import numpy as np
from flwr.app import RecordDict

from flrsp.clients.handlers import client_app
from flrsp.clients.node import Node
from flrsp.clients.reply import update_records
from flrsp.clients.simulated import simulated_node
from flrsp.experiments.runtime.dispatch import take_over_dispatch
from flrsp.memory import drop_old_messages
from flrsp.messages.instruction import Instruction


class IdleNode(Node):
    def train(self, instruction: Instruction) -> RecordDict:
        bench = self.role.workbench(instruction.job)
        drop_old_messages()
        bench.network.load(self.role.weights(instruction))
        layout = bench.network.layout
        vector = bench.network.weights[: layout.shared_size]
        return update_records(
            bench.defences.apply(vector, layout, 1, lambda purpose: np.random.default_rng())
        )


take_over_dispatch()
app = client_app(lambda context: IdleNode(simulated_node(context).role))
