"""What the server knew about one update. A capture holds no ground truth."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict
from torch import nn

from flrsp.config.model_spec import ModelSpec
from flrsp.config.training import Training
from flrsp.model.layout import Layout
from flrsp.storage.tensor_files import digest
from flrsp.updates.update import Update


class Recipe(BaseModel):
    """How clients make their updates, as far as the server knows it."""

    model_config = ConfigDict(frozen=True)

    kind: Literal["gradient", "change"]
    """Whether an update holds a gradient or a change of the weights."""
    batch_size: int
    epochs: int = 1
    side: int
    """The resolution of the clients' images, before the model's own resizing."""
    channels: int = 3
    batchnorm: Literal["train", "frozen"] = "train"
    settings: dict[str, Any] = {}
    """For the report."""

    @classmethod
    def of(cls, training: Training, side: int) -> Self:
        fedsgd = training.algorithm == "fedsgd"
        return cls(
            kind="gradient" if fedsgd else "change",
            batch_size=training.batch_size,
            epochs=1 if fedsgd else training.local_epochs,
            side=side,
            batchnorm=training.batchnorm,
            settings=training.values(),
        )


@dataclass(frozen=True)
class Stored:
    """What the server sent to every client in one round."""

    round: int
    layout: Layout
    weights: np.ndarray

    @property
    def sealed(self) -> bool:
        """The server of a sealed round had no weights."""
        return not len(self.weights)

    @cached_property
    def digest(self) -> str:
        return digest(self.weights)


@dataclass(frozen=True)
class Broadcast(Stored):
    """The same, with what it means. Another app's messages do not say that."""

    model: ModelSpec
    recipe: Recipe
    factory: Callable[[], nn.Module] | None = None
    """Builds a model that is not timm's. The auditor supplies it; no file ever does."""


@dataclass(frozen=True)
class Capture:
    sent: Broadcast
    client: str
    update: Update
