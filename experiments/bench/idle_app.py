"""Our ClientApp with the training taken out: it loads the weights, masks them and replies."""

import numpy as np
from flwr.app import RecordDict
from flwr.clientapp import ClientApp

from flrsp.clients import handlers
from flrsp.clients.client import FlrspClient
from flrsp.clients.holdings import Holdings
from flrsp.clients.reply import update_records
from flrsp.config.plan import Plan
from flrsp.defences.mask import share
from flrsp.memory import drop_old_messages


def _idle(content: RecordDict, plan: Plan, holdings: Holdings) -> RecordDict:
    network = FlrspClient(plan, holdings).trainer.network
    drop_old_messages()
    network.load(handlers.weights_in(content))
    vector = network.weights[: network.layout.shared_size]
    return update_records(share(vector, plan.settings.mask_rate, np.random.default_rng(), 1))


app = ClientApp()
app.query()(handlers.answering(handlers.introduce))
app.train()(handlers.answering(_idle))
