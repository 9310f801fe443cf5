"""Training a head on the kept features of a frozen backbone."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from flwr.app import Array
from torch import Tensor

from flrsp.clients.holdings import Holdings
from flrsp.clients.training.arithmetic import FromImages, is_mixed
from flrsp.clients.training.batches import VIEWS, Batch, Batches, fixed_views
from flrsp.config.training import Training
from flrsp.data.store import ImageStore
from flrsp.model.backbone import Backbone
from flrsp.storage.tensor_files import digest

FEWEST_PASSES = 2
"""Over a client's images in a whole run. With fewer, no feature would be used again."""


def views_to_keep(training: Training, images: int) -> int:
    """Of each image. With 0, every step runs the backbone on new views."""
    passes = training.rounds * training.images_in_update(images) // images
    if training.algorithm == "fedavg":
        passes *= training.local_epochs
    return min(training.views, VIEWS[training.augment], passes) if passes >= FEWEST_PASSES else 0


def kept_features(
    backbone: Backbone,
    weights: np.ndarray,
    training: Training,
    holdings: Holdings,
    store: ImageStore,
) -> Tensor:
    """By view and then by the client's images. All are computed at once and in a fixed order, so
    that a resumed run gets the same bits."""
    network, own = backbone.network, holdings.train
    views = views_to_keep(training, len(own))
    mixed = is_mixed(network, training.but({"dp-epsilon": ""}))  # DP clips only in the head
    made_from = (backbone.digest(weights), holdings.dataset.digest, digest(own), network.spec)
    key = repr((*made_from, list(network.layout.trained), views, mixed, torch.get_num_threads()))

    def pictures(view: int) -> Iterator[Tensor]:
        for images, _ in store.batches(own, network.spec.image_size):
            yield fixed_views(images, np.full(len(images), view))

    if key not in holdings.kept:
        network.train(training.batch_size)
        forward = FromImages(network, mixed)
        by_view = [backbone.features(weights, partial(pictures, v), forward) for v in range(views)]
        holdings.kept.clear()
        holdings.kept[key] = Array(torch.stack(by_view).numpy())
    return torch.from_numpy(holdings.kept[key].numpy()).to(network.device)


@dataclass(frozen=True)
class FeatureBatches:
    """`batches`, with the features of its pictures in their place."""

    batches: Batches
    features: Tensor
    own: np.ndarray

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Batch]:
        labels, order = self.batches.store.dataset.labels, np.argsort(self.own)
        generator = np.random.default_rng(self.batches.seed)
        for step in self.batches.steps:
            views = self.batches.draw_views(len(step), generator)
            rows = order[np.searchsorted(self.own, step, sorter=order)]
            chosen = self.features[torch.from_numpy(views), torch.from_numpy(rows)]
            yield Batch(chosen, torch.from_numpy(labels[step]).to(chosen.device))
