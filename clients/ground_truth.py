"""Collecting the ground truth of an update, for an audit's scorer."""

import numpy as np
import torch

from flrsp.captures.truth import Truth
from flrsp.clients.training.batches import Batches, augment

STRANGERS = 1000
STRANGER_BYTES = 1 << 25


def ground_truth(batches: Batches, generator: np.random.Generator) -> Truth:
    """The distinct pictures that were trained on, and at least as many others if there are."""
    dataset = batches.store.dataset
    seen = {image.tobytes(): image for batch in batches for image in batch.images.cpu().numpy()}
    originals = np.array(list(seen.values()), np.uint8).reshape(-1, *dataset.images.shape[1:])
    used = np.concatenate(batches.steps)
    others = np.setdiff1d(np.concatenate([dataset.train, dataset.test]), used)
    # Strangers follow the update's mix of classes, so that guessing a class is not a leak.
    wanted = np.bincount(dataset.labels[used], minlength=len(dataset.classes)) + 1e-3
    labels = dataset.labels[others]
    chance = wanted[labels] / np.bincount(labels)[labels]
    order = np.argsort(generator.exponential(size=len(others)) / chance)
    count = max(2 * len(originals), min(STRANGERS, STRANGER_BYTES // dataset.images[0].nbytes))
    images = torch.from_numpy(dataset.images[others[order[:count]]])
    return Truth(originals, augment(images, batches.augmentation, generator).numpy())
