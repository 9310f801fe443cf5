"""Auditing an app that is not ours. The auditor says what its captures cannot."""

from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch
from PIL import Image
from pydantic import Field

from flrsp.captures.capture import Broadcast, Capture, Recipe, Stored
from flrsp.captures.truth import Truth
from flrsp.config.key_values import Count, Items, KeyValues, Positive, Real
from flrsp.config.model_spec import AnyArguments, ModelSpec, parse_arguments
from flrsp.data.folders import image_files
from flrsp.data.images import decode
from flrsp.data.source import Example
from flrsp.errors import BadInputError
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

    def describe(self, stored: Stored) -> Broadcast:
        if len(self.mean) not in (1, 3) or len(self.std) != len(self.mean):
            raise BadInputError("mean and std need three numbers each for colour, or one for grey.")
        factory = partial(load_plugin("model", self.model), **parse_arguments(self.model_args))
        try:
            with torch.no_grad():
                image = torch.zeros(1, len(self.mean), self.image_size, self.image_size)
                _, classes = factory().eval()(image).shape
        except (RuntimeError, TypeError, AttributeError, ValueError) as error:
            raise BadInputError(
                f"{self.model}() does not classify {tuple(image.shape)} images: {error}"
            ) from error
        spec = ModelSpec(
            name=plugin_label(self.model),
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
        return Broadcast(stored.round, stored.layout, stored.weights, spec, recipe, factory)

    def interpret(self, capture: Capture) -> Capture:
        """Turn a dense reply into a change or a gradient, and read a mask from its zeros."""
        reply = capture.update
        if not isinstance(reply, DenseReply):
            return capture
        values, zero = reply.values, reply.values == 0
        if self.replies == "weights":
            values = np.where(zero, values, difference(values, capture.sent.weights))
        mask = values != 0 if (values == 0).mean() > SPARSE else np.ones_like(zero)
        return replace(
            capture, update=Update(values[mask], np.packbits(mask), reply.size, reply.examples)
        )

    @cached_property
    def truth(self) -> Truth | None:
        if not self.originals and not self.strangers:
            return None
        if not self.originals or not self.strangers:
            raise BadInputError("originals and strangers go together: a score needs its chance.")
        originals, strangers = self._images(self.originals), self._images(self.strangers)
        known = {image.tobytes() for image in originals}
        strangers = strangers[[image.tobytes() not in known for image in strangers]]
        if len(strangers) < len(originals):
            raise BadInputError(
                f"strangers has {len(strangers)} images that are not originals; a fair comparison "
                f"needs {len(originals)}."
            )
        return Truth(originals, np.random.default_rng(0).permutation(strangers))

    def _images(self, folder: str) -> np.ndarray:
        side = self.resolution or self.image_size
        images = [
            decode(Example(str(f), f, "", False), side)
            for f in image_files(Path(folder).expanduser())
        ]
        if len(self.mean) == 1:
            images = [
                np.array(Image.fromarray(i.transpose(1, 2, 0)).convert("L"))[None] for i in images
            ]
        return np.stack(images)
