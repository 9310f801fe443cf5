"""Auditing an app that is not ours. The auditor says what its captures cannot."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field

from flrsp.captures.capture import Broadcast, Capture, Recipe, Stored
from flrsp.captures.files import read_update
from flrsp.config.key_values import Count, Items, KeyValues, Positive, Real
from flrsp.config.model_spec import AnyArguments, ModelSpec, parse_arguments
from flrsp.errors import BadInputError
from flrsp.experiments.audit.other_model import WholeModel, with_two_logits
from flrsp.plugins import load_plugin, plugin_label
from flrsp.updates.named_arrays import difference
from flrsp.updates.update import DenseReply, Update

SPARSE = 0.05
"""A dense reply with a larger share of exact zeros is taken to be sparse by zeros."""


class OtherApp(KeyValues):
    model: str
    """`module:name` or `file.py:name` of a class or function that builds the model."""
    model_args: AnyArguments = ""
    """Its arguments, such as `width=16,depth=3`."""
    image_size: Annotated[Count, Field(le=1024)]
    """The side of the model's square input."""
    mean: Annotated[tuple[Real, ...], Items]
    """What is subtracted from [0, 1] pixels: three numbers for colour, one for grey."""
    std: Annotated[tuple[Positive, ...], Items]
    """What they are then divided by."""
    batch_size: Count
    """Images in one of a client's steps."""
    local_epochs: Count = 1
    """Passes over a client's images in a round."""
    optimizer: Literal["sgd", "adamw"] = "sgd"
    """The clients' optimiser, for the controls. Adam counts as `adamw`."""
    lr: Positive = 0.01
    """Its learning rate."""
    resolution: Annotated[Count, Field(le=1024)] | None = None
    """The side of the images, if the app enlarges them for the model."""
    replies: Literal["weights", "change", "gradient"] = "weights"
    """What a dense reply holds."""
    batchnorm: Literal["train", "frozen"] = "train"
    """Whether clients normalise with batch statistics."""
    originals: str | None = None
    """A folder with the images that clients trained on, for scoring."""
    strangers: str | None = None
    """A folder with at least as many similar images that they did not train on."""

    def describe(self, stored: Stored) -> "DescribedRound":
        if len(self.mean) not in (1, 3) or len(self.std) != len(self.mean):
            raise BadInputError("mean and std need three numbers each for colour, or one for grey.")
        own = partial(load_plugin("model", self.model), **parse_arguments(self.model_args))
        factory, label = partial(with_two_logits, own), plugin_label(self.model)
        image = torch.zeros(1, len(self.mean), self.image_size, self.image_size)
        try:
            with torch.no_grad():
                _, classes = factory().eval()(image).shape
        except (RuntimeError, TypeError, AttributeError, ValueError) as error:
            raise BadInputError(
                f"{label}({self.model_args}) does not classify {tuple(image.shape)} images: {error}"
            ) from error
        spec = ModelSpec(
            name=label,
            classes=classes,
            image_size=self.image_size,
            mean=self.mean,
            std=self.std,
        )
        recipe = Recipe(
            kind="gradient" if self.replies == "gradient" else "change",
            batch_size=self.batch_size,
            epochs=self.local_epochs,
            side=self.resolution or self.image_size,
            channels=len(self.mean),
            batchnorm=self.batchnorm,
            settings=self.values(),
        )
        whole = WholeModel(stored, factory, label)
        sent = Broadcast(stored.round, whole.layout, whole.weights, spec, recipe, factory)
        return DescribedRound(stored, sent, whole, self.replies)


@dataclass(frozen=True)
class DescribedRound:
    stored: Stored
    sent: Broadcast
    whole: WholeModel
    replies: str

    def capture(self, file: Path) -> Capture:
        """A dense reply becomes a change or a gradient, and its zeros may become a mask."""
        client, reply = read_update(file, self.stored)
        if reply.size != self.stored.layout.size or len(reply.values) != reply.mask().sum():
            return Capture(self.sent, client, reply)  # the audit says that it is malformed
        values, mask = reply.dense(), reply.mask()
        if isinstance(reply, DenseReply):
            if self.replies == "weights":
                values = np.where(values == 0, values, difference(values, self.stored.weights))
            if (values == 0).mean() > SPARSE:
                mask = values != 0
        size = self.sent.layout.shared_size
        values = self.whole.rearranged(values, np.zeros(size, np.float32))
        mask = self.whole.rearranged(mask, np.zeros(size, bool))
        update = Update(values[mask], np.packbits(mask), size, reply.examples)
        return Capture(self.sent, client, update)
