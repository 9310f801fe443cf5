"""Dealing the training set out to simulated clients."""

import numpy as np

from flrsp.config.settings import Settings
from flrsp.data.dataset import Dataset, by_class
from flrsp.seeds import stream


def partition(dataset: Dataset, settings: Settings) -> list[np.ndarray]:
    """Each client's sorted indices. With few images or a small alpha, some get none."""
    generator = stream(settings.seed, "partition")
    if settings.dirichlet_alpha is None:
        shares = np.array_split(generator.permutation(dataset.train), settings.clients)
        return [np.sort(share) for share in shares]
    owner = np.empty(len(dataset.train), int)
    for members in by_class(dataset.labels[dataset.train]):
        proportions = generator.dirichlet([settings.dirichlet_alpha] * settings.clients)
        owner[members] = generator.choice(settings.clients, len(members), p=proportions)
    return [dataset.train[owner == client] for client in range(settings.clients)]
