"""Which images a client trains on in a round, and how they are augmented."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flrsp.config.privacy import Mechanism
from flrsp.config.training import Training
from flrsp.data.store import ImageStore
from flrsp.rounding import ceil_div
from flrsp.seeds import stream

CORNERS = np.array([(0, 0), (-1, -1), (1, 1), (-1, 1), (1, -1)])
"""The shifts of the fixed views. Each is taken as it is and then mirrored: the usual ten crops."""
VIEWS = {"none": 1, "flip": 2, "crop-flip": 2 * len(CORNERS)}
REACH = 8
"""A shift is up to the side over this."""


class Batch(NamedTuple):
    images: Tensor
    """Or, for a head that is trained alone, their features."""
    labels: Tensor


def draw_steps(
    own: np.ndarray, training: Training, seed: int, client: str, server_round: int
) -> list[np.ndarray]:
    """The dataset indices of each step. They follow from the seed, so a resumed run repeats them.

    FedSGD walks through shuffled epochs in full batches. FedAvg cuts each epoch into batches of
    nearly equal size, so that no short last batch weighs as much as a full one.
    """
    if training.algorithm == "fedsgd":
        size = training.images_in_update(len(own))
        epoch, position = divmod(server_round - 1, len(own) // size)
        order = stream(seed, "batches", client, epoch).permutation(own)
        return [order[position * size : (position + 1) * size]]
    generator = stream(seed, "batches", client, server_round)
    count = ceil_div(len(own), training.batch_size)
    epochs = [generator.permutation(own) for _ in range(training.local_epochs)]
    return [step for epoch in epochs for step in np.array_split(epoch, count)]


def poisson_steps(
    own: np.ndarray, mechanism: Mechanism, generator: np.random.Generator
) -> list[np.ndarray]:
    """Under DP each image joins each step on its own, as the accountant assumes."""
    return [own[generator.random(len(own)) < mechanism.sample_rate] for _ in range(mechanism.steps)]


@dataclass(frozen=True)
class Batches:
    """The augmented batches of one round. Iterating again gives the same ones."""

    store: ImageStore
    steps: list[np.ndarray]
    augmentation: str
    seed: int
    views: int = 0
    """If set, each picture is one of so many fixed views."""

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[Batch]:
        generator = np.random.default_rng(self.seed)
        for step in self.steps:
            images, labels = self.store.take(step)
            yield Batch(self.augmented(images, generator), labels)

    def augmented(self, images: Tensor, generator: np.random.Generator) -> Tensor:
        if self.views:
            return fixed_views(images, self.draw_views(len(images), generator))
        return augment(images, self.augmentation, generator)

    def draw_views(self, count: int, generator: np.random.Generator) -> np.ndarray:
        return generator.integers(self.views, size=count)


def augment(images: Tensor, kind: str, generator: np.random.Generator) -> Tensor:
    if kind == "none":
        return images
    reach = images.shape[-1] // REACH if kind == "crop-flip" else 0
    shifts = generator.integers(-reach, reach + 1, (2, len(images)))
    return _moved(images, shifts, mirrored=generator.random(len(images)) < 0.5)


def fixed_views(images: Tensor, views: np.ndarray) -> Tensor:
    shifts = CORNERS[views // 2].T * (images.shape[-1] // REACH)
    return _moved(images, shifts, mirrored=views % 2 == 1)


def _moved(images: Tensor, shifts: np.ndarray, mirrored: np.ndarray) -> Tensor:
    """Shift, with reflection at the edges, and mirror each image, in two gathers."""
    side = images.shape[-1]
    positions = np.abs(np.arange(side) + shifts[..., None])  # reflected at the first pixel
    positions = np.minimum(positions, 2 * (side - 1) - positions)  # and at the last
    positions[1, mirrored] = positions[1, mirrored, ::-1]
    rows, columns = torch.from_numpy(positions).to(images.device, non_blocking=True)
    shifted = images.gather(2, rows[:, None, :, None].expand_as(images))
    return shifted.gather(3, columns[:, None, None, :].expand_as(images))
