"""Originals and strangers that an auditor gives as folders."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from flrsp.captures.capture import Broadcast
from flrsp.captures.truth import Truth
from flrsp.data.files import image_files
from flrsp.data.images import decode
from flrsp.data.source import Example
from flrsp.errors import BadInputError

KEYS = ("originals", "strangers")


def read_pools(
    originals: str | None, strangers: str | None, sent: Broadcast, classes: Sequence[str]
) -> Truth | None:
    """`classes` are the model's, in order, if their names are known."""
    if not originals and not strangers:
        return None
    if not originals or not strangers:
        raise BadInputError("originals and strangers go together: a score needs its chance.")
    members, member_classes = _read(originals, sent)
    others, other_classes = _read(strangers, sent)
    known = {image.tobytes() for image in members}
    unknown = np.flatnonzero([image.tobytes() not in known for image in others])
    if len(unknown) < len(members):
        raise BadInputError(
            f"strangers has {len(unknown)} images that are not originals; a fair comparison "
            f"needs {len(members)}."
        )
    order = np.random.default_rng(0).permutation(unknown)
    names = member_classes + [other_classes[index] for index in order]
    return Truth(members, others[order], _labels(names, classes, sent.model.classes))


def _labels(names: list[str], classes: Sequence[str], count: int) -> np.ndarray | None:
    """Where subfolders name the classes. Unless the run says otherwise, they are numbered as
    torchvision's `ImageFolder` does it."""
    numbers = {name: number for number, name in enumerate(classes or sorted(set(names)))}
    if len(numbers) != count or not set(names) <= set(numbers) - {""}:
        return None
    return np.array([numbers[name] for name in names], np.int64)


def _read(folder: str, sent: Broadcast) -> tuple[np.ndarray, list[str]]:
    root, recipe = Path(folder).expanduser(), sent.recipe
    files = image_files(root)
    images = [decode(Example(str(f), f), recipe.side, sent.model.reading) for f in files]
    if recipe.channels == 1:
        images = [
            np.array(Image.fromarray(i.transpose(1, 2, 0)).convert("L"))[None] for i in images
        ]
    subfolders = [file.relative_to(root).parts[0] if file.parent != root else "" for file in files]
    return np.ascontiguousarray(np.stack(images)), subfolders
