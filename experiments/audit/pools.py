"""Originals and strangers that an auditor gives as folders."""

from pathlib import Path

import numpy as np
from PIL import Image

from flrsp.captures.capture import Recipe
from flrsp.captures.truth import Truth
from flrsp.data.folders import image_files
from flrsp.data.images import decode
from flrsp.data.source import Example
from flrsp.errors import BadInputError

KEYS = ("originals", "strangers")


def read_pools(originals: str | None, strangers: str | None, recipe: Recipe) -> Truth | None:
    if not originals and not strangers:
        return None
    if not originals or not strangers:
        raise BadInputError("originals and strangers go together: a score needs its chance.")
    members, others = _images(originals, recipe), _images(strangers, recipe)
    known = {image.tobytes() for image in members}
    others = others[[image.tobytes() not in known for image in others]]
    if len(others) < len(members):
        raise BadInputError(
            f"strangers has {len(others)} images that are not originals; a fair comparison "
            f"needs {len(members)}."
        )
    return Truth(members, np.random.default_rng(0).permutation(others))


def _images(folder: str, recipe: Recipe) -> np.ndarray:
    files = image_files(Path(folder).expanduser())
    images = [decode(Example(str(file), file, "", False), recipe.side) for file in files]
    if recipe.channels == 1:
        images = [
            np.array(Image.fromarray(i.transpose(1, 2, 0)).convert("L"))[None] for i in images
        ]
    return np.ascontiguousarray(np.stack(images))
