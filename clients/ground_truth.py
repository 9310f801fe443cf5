"""Collecting the ground truth of an update, for an audit's scorer."""

import numpy as np
import torch
import torch.nn.functional as F

from flrsp.captures.truth import Truth
from flrsp.clients.training.batches import Batches
from flrsp.data.dataset import Dataset

STRANGERS = 1000
STRANGER_BYTES = 1 << 25
"""There are `STRANGERS` if they fit in this, and in any case two for each original."""
ABSENT_CLASS = 1e-3
"""The weight of a class that the update lacks: it is drawn only when the others run out."""
VIEW_BYTES = 1 << 25
"""Up to this, the originals are every view that the model saw, at full size."""
SMALL_SIDE = 32
"""Beyond it, they are each image once and at this size, which is all that a line-up needs."""
CANDIDATES = 500
"""Members, and as many others, for a membership test, if they fit in `VIEW_BYTES`. A rate of 1%
false alarms then rests on five of them."""
BLOCK = 64


def ground_truth(batches: Batches, members: np.ndarray, generator: np.random.Generator) -> Truth:
    """The pictures that were trained on, and at least as many others if there are.

    The same `members` and generator give the same sample, so that rounds can be added up.
    """
    dataset, used = batches.store.dataset, np.concatenate(batches.steps)
    others, picture_bytes = _strangers(dataset, members, generator), dataset.images[0].nbytes
    sampled = min(CANDIDATES, max(1, VIEW_BYTES // picture_bytes))
    inside = generator.permutation(dataset.distinct(members))[:sampled]
    outside = dataset.distinct(others)[:sampled]
    their_labels = dataset.labels[np.concatenate([inside, outside])]
    sample = Truth(dataset.images[inside], dataset.images[outside], their_labels)
    fewest = min(STRANGERS, STRANGER_BYTES // picture_bytes)
    if len(used) * picture_bytes > VIEW_BYTES:
        used = np.unique(used)
        others = others[: max(2 * len(used), fewest)]
        return Truth(_small(dataset, used), _small(dataset, others), sample=sample)
    seen = {
        image.tobytes(): (image, label)
        for batch in batches
        for image, label in zip(batch.images.cpu().numpy(), batch.labels.tolist(), strict=True)
    }
    originals = np.array([image for image, _ in seen.values()], np.uint8)
    others = others[: max(2 * len(originals), fewest)]
    strangers = batches.augmented(torch.from_numpy(dataset.images[others]), generator)
    labels = [label for _, label in seen.values()] + dataset.labels[others].tolist()
    shape = (-1, *dataset.images.shape[1:])
    return Truth(originals.reshape(shape), strangers.numpy(), np.array(labels, np.int64), sample)


def _strangers(dataset: Dataset, used: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """All other pictures, in an order that follows the update's mix of classes, so that guessing
    a class is not a leak. Training images come first, since a test split may differ from them."""
    wanted = np.bincount(dataset.labels[used], minlength=len(dataset.classes)) + ABSENT_CLASS
    pools = []
    for split in (dataset.train, dataset.test):
        others = split[~np.isin(dataset.identities[split], dataset.identities[used])]
        labels = dataset.labels[others]
        chance = wanted[labels] / np.bincount(labels, minlength=1)[labels]
        # Sorting exponential draws over the chances samples by weight, without replacement.
        pools.append(others[np.argsort(generator.exponential(size=len(others)) / chance)])
    return np.concatenate(pools)


def _small(dataset: Dataset, indices: np.ndarray) -> np.ndarray:
    side = min(SMALL_SIDE, dataset.side)
    small = np.empty((len(indices), 3, side, side), np.uint8)
    for start in range(0, len(indices), BLOCK):
        block = torch.from_numpy(dataset.images[indices[start : start + BLOCK]]).float()
        small[start : start + BLOCK] = F.adaptive_avg_pool2d(block, side).round()
    return small
