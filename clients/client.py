"""The FLRSP client: train, apply the defences, hand over only what they share."""

import math

import numpy as np
import torch
from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar

from flrsp.captures.truth import Truth
from flrsp.clients.ground_truth import ground_truth
from flrsp.clients.holdings import Holdings
from flrsp.clients.training.batches import Batches
from flrsp.clients.training.features import FeatureBatches, kept_features, views_to_keep
from flrsp.clients.training.rounds import plan_round
from flrsp.clients.workbench import Workbench
from flrsp.seeds import stream, torch_seed
from flrsp.updates import wire
from flrsp.updates.update import Update

TRAIN_LOSS = "train-loss"


class FlrspClient(NumPyClient):
    def __init__(self, bench: Workbench, holdings: Holdings, seed: int):
        """`seed` decides the batches, their augmentation, dropout and the defences' draws."""
        self.bench, self.holdings, self.seed = bench, holdings, seed
        self._batches: Batches | None = None

    def fit(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        """Take the flat global weights; return the arrays to upload, with their header."""
        bench, name, own = self.bench, self.holdings.name, self.holdings.train
        training, server_round = bench.job.training, int(config["server-round"])

        def draws(purpose: str) -> np.random.Generator:
            return stream(self.seed, purpose, name, server_round)

        bench.network.load(parameters[0])
        vector, loss = self._train(parameters[0], server_round)
        if bench.job.sealed:  # the server and the other sites draw the same mask, on their CPUs
            vector = vector.cpu()
        examples = training.images_in_update(len(own))
        update = bench.defences.apply(vector, bench.network.layout, examples, draws)
        scores = {TRAIN_LOSS: loss} if math.isfinite(loss) else {}
        return list(update.arrays().values()), examples, wire.header_of(update) | scores

    def _train(self, weights: np.ndarray, server_round: int) -> tuple[torch.Tensor, float]:
        bench, holdings, training = self.bench, self.holdings, self.bench.job.training
        views = views_to_keep(training, len(holdings.train)) if bench.backbone else 0
        trainer = bench.head_trainer if views else bench.trainer
        plan = plan_round(trainer, holdings.train, self.seed, holdings.name, server_round)
        dropout_seed, views_seed = torch_seed(plan.generator), torch_seed(plan.generator)
        self._batches = Batches(bench.store, plan.steps, training.augment, views_seed, views)
        batches: Batches | FeatureBatches = self._batches
        if bench.backbone and views:
            features = kept_features(bench.backbone, weights, training, holdings, bench.store)
            batches = FeatureBatches(self._batches, features, holdings.train)
        torch.manual_seed(dropout_seed)
        return trainer.run(batches, server_round, plan.backward)

    def evaluate(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[float, int, dict[str, Scalar]]:
        self.bench.network.load(parameters[0])
        result = self.bench.examiner.evaluate(parameters[0])
        return result.loss, len(result.labels), {"accuracy": result.accuracy}

    def update(self, weights: np.ndarray, server_round: int) -> tuple[Update, dict[str, float]]:
        """`fit`, as an `Update` and its scores."""
        arrays, _, header = self.fit([weights], {"server-round": server_round})
        scores = {TRAIN_LOSS: float(header[TRAIN_LOSS])} if TRAIN_LOSS in header else {}
        return wire.update_from(arrays, header), scores

    def truth(self) -> Truth:
        """The images behind the last update. They are for a scorer, and never sent."""
        assert self._batches is not None
        members = np.unique(np.concatenate(self._batches.steps))
        if self.bench.job.training.dp_epsilon:  # its promise is to all images, drawn or not
            members = self.holdings.train
        generator = stream(self.seed, "strangers", self.holdings.name)
        return ground_truth(self._batches, members, generator)
