"""The FLRSP client: train, draw a mask, hand over only what it shares."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar

from clients.batches import Batches, draw_steps
from clients.holdings import Holdings, open_dataset
from clients.training import Trainer
from clients.witness import ground_truth
from flrsp.data.store import ImageStore
from flrsp.masks import share
from flrsp.network import Network
from flrsp.plan import Plan
from flrsp.run_folder import RunFolder
from flrsp.seeds import stream, torch_seed
from flrsp.truth import write_truth


@lru_cache(maxsize=1)
def _workbench(plan: Plan) -> tuple[Trainer, ImageStore]:
    """The model and the data, which all simulated clients of one worker use in turn."""
    network = Network.planned(plan)
    return Trainer(network, plan.settings), ImageStore(open_dataset(plan), network.device)


class FlrspClient(NumPyClient):
    def __init__(self, plan: Plan, holdings: Holdings):
        self.plan, self.holdings = plan, holdings
        self.trainer, self.store = _workbench(plan)

    def fit(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        """Take the flat global weights; return the shared values and their bitmap."""
        settings, name = self.plan.settings, self.holdings.name
        server_round = int(config["server-round"])
        self.trainer.network.load(parameters[0])

        def generator(purpose: str) -> np.random.Generator:
            return stream(settings.seed, purpose, name, server_round)

        torch.manual_seed(torch_seed(generator("dropout")))
        steps = draw_steps(self.holdings.train, settings, name, server_round)
        batches = Batches(self.store, steps, settings.augment, torch_seed(generator("augment")))
        vector, loss = self.trainer.run(batches, server_round)
        examples = len(steps[0] if settings.algorithm == "fedsgd" else self.holdings.train)
        update = share(vector, settings.mask_rate, generator("mask"), examples)
        if server_round in settings.capture_rounds:
            truth = ground_truth(batches, generator("strangers"))
            write_truth(RunFolder(Path(self.plan.folder)).truth, server_round, name, update, truth)
        return [update.values, update.bitmap], examples, {"size": update.size, "train-loss": loss}
