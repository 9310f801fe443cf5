"""The FLRSP client: train, draw a mask, hand over only what it shares."""

import math
from functools import lru_cache

import numpy as np
import torch
from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar

from flrsp.captures.truth import Truth
from flrsp.clients.cores import take_cores
from flrsp.clients.ground_truth import ground_truth
from flrsp.clients.holdings import Holdings
from flrsp.clients.training.batches import Batches, draw_steps, poisson_steps
from flrsp.clients.training.trainer import Trainer
from flrsp.config.plan import Plan
from flrsp.config.privacy import mechanism
from flrsp.data.dataset import Dataset
from flrsp.data.store import ImageStore
from flrsp.defences.mask import share
from flrsp.model.network import Network
from flrsp.seeds import stream, torch_seed
from flrsp.updates.update import Update


@lru_cache(maxsize=1)
def _workbench(plan: Plan, dataset: Dataset) -> tuple[Trainer, ImageStore]:
    """The model and the data, which all simulated clients of one worker use in turn."""
    network = Network.planned(plan)
    return Trainer(network, plan.settings), ImageStore(dataset, network.device)


class FlrspClient(NumPyClient):
    def __init__(self, plan: Plan, holdings: Holdings):
        self.settings, self.holdings = plan.settings, holdings
        self.trainer, self.store = _workbench(plan, holdings.dataset)
        self._batches: Batches | None = None

    def fit(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        """Take the flat global weights; return the shared values and their bitmap."""
        settings, name, own = self.settings, self.holdings.name, self.holdings.train
        server_round, private = int(config["server-round"]), None
        if not self.holdings.site:
            take_cores(settings, int(name))
        self.trainer.network.load(parameters[0])
        if settings.dp_epsilon:
            from flrsp.clients.training.dp import PrivateGradient  # Opacus is slow to import

            noise = mechanism(settings, len(own))
            private = PrivateGradient(self.trainer.network, noise, settings.dp_clip, len(own))
            generator = np.random.default_rng()  # the server must not know any of these draws
            steps = poisson_steps(own, noise, generator)
        else:
            generator = stream(settings.seed, "training", name, server_round)
            steps = draw_steps(own, settings, name, server_round)
        torch.manual_seed(torch_seed(generator))
        self._batches = Batches(self.store, steps, settings.augment, torch_seed(generator))
        vector, loss = self.trainer.run(self._batches, server_round, private)
        examples = settings.images_in_update(len(own))
        mask = stream(settings.seed, "mask", name, server_round)
        update = share(vector, settings.mask_rate, mask, examples)
        metrics: dict[str, Scalar] = {"size": update.size}
        if math.isfinite(loss):
            metrics["train-loss"] = loss
        return [update.values, update.bitmap], examples, metrics

    def evaluate(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[float, int, dict[str, Scalar]]:
        network = self.trainer.network
        network.load(parameters[0])
        scores = network.evaluate(self.store.test_batches(network.spec.image_size))
        return scores["loss"], len(self.store.dataset.test), {"accuracy": scores["accuracy"]}

    def update(self, weights: np.ndarray, server_round: int) -> tuple[Update, dict[str, Scalar]]:
        """`fit`, with its arrays as an `Update`."""
        (values, bitmap), examples, metrics = self.fit([weights], {"server-round": server_round})
        return Update(values, bitmap, int(metrics.pop("size")), examples), metrics

    def truth(self) -> Truth:
        """The images behind the last update. They are for a scorer, and never sent."""
        assert self._batches is not None
        return ground_truth(
            self._batches, stream(self.settings.seed, "strangers", self.holdings.name)
        )
