"""Collecting the ground truth of an update, for an audit's scorer."""

import numpy as np
import torch

from flrsp.captures.truth import Truth
from flrsp.clients.training.batches import Batches, augment

STRANGERS = 1000
STRANGER_BYTES = 1 << 25
"""There are `STRANGERS` if they fit in this, and in any case two for each original."""
ABSENT_CLASS = 1e-3
"""The weight of a class that the update lacks: it is drawn only when the others run out."""


def ground_truth(batches: Batches, generator: np.random.Generator) -> Truth:
    """The distinct pictures that were trained on, and at least as many others if there are."""
    dataset = batches.store.dataset
    seen = {
        image.tobytes(): (image, label)
        for batch in batches
        for image, label in zip(batch.images.cpu().numpy(), batch.labels.tolist(), strict=True)
    }
    originals = np.array([image for image, _ in seen.values()], np.uint8)
    originals = originals.reshape(-1, *dataset.images.shape[1:])
    used = np.concatenate(batches.steps)
    others = np.setdiff1d(np.concatenate([dataset.train, dataset.test]), used)
    # Strangers follow the update's mix of classes, so that guessing a class is not a leak.
    wanted = np.bincount(dataset.labels[used], minlength=len(dataset.classes)) + ABSENT_CLASS
    labels = dataset.labels[others]
    chance = wanted[labels] / np.bincount(labels)[labels]
    # Sorting exponential draws over the chances samples by weight, without replacement.
    order = np.argsort(generator.exponential(size=len(others)) / chance)
    count = max(2 * len(originals), min(STRANGERS, STRANGER_BYTES // dataset.images[0].nbytes))
    chosen = others[order[:count]]
    strangers = augment(torch.from_numpy(dataset.images[chosen]), batches.augmentation, generator)
    all_labels = [label for _, label in seen.values()] + dataset.labels[chosen].tolist()
    return Truth(originals, strangers.numpy(), np.array(all_labels, np.int64))
