"""The images behind a captured update. Only the scorer reads them."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from flrsp.captures.capture import Capture
from flrsp.captures.files import make_private, round_folder
from flrsp.config.document import Document
from flrsp.errors import BadInputError
from flrsp.storage.tensor_files import digest, read_tensors, write_tensors
from flrsp.updates.update import Update

SAMPLE = "sample_"


@dataclass(frozen=True)
class Truth:
    """Images of shape (count, channels, side, side)."""

    originals: np.ndarray
    """As the model saw them, after augmentation."""
    strangers: np.ndarray
    """Images like them that were not in the update, in random order."""
    labels: np.ndarray | None = None
    """Of the originals and then the strangers, where they are known."""
    sample: "Truth | None" = None
    """Some members and as many others, as the dataset holds them: an attacker who asks whether
    an image took part has the image, but not the view of it that the model saw."""

    @property
    def candidates(self) -> "Truth":
        return self.sample or self

    @property
    def at_full_size(self) -> "Truth":
        """The pictures of a very large update are stored smaller."""
        is_smaller = self.originals.shape[-1] < self.candidates.originals.shape[-1]
        return self.candidates if is_smaller else self

    def tensors(self, prefix: str = "") -> dict[str, np.ndarray]:
        own = {prefix + name: getattr(self, name) for name in ("originals", "strangers", "labels")}
        stored = {name: tensor for name, tensor in own.items() if tensor is not None}
        return stored | (self.sample.tensors(SAMPLE) if self.sample else {})

    @classmethod
    def of(cls, tensors: dict[str, np.ndarray], prefix: str = "") -> "Truth":
        sample = cls.of(tensors, SAMPLE) if not prefix and f"{SAMPLE}originals" in tensors else None
        pictures = tensors[f"{prefix}originals"], tensors[f"{prefix}strangers"]
        return cls(*pictures, tensors.get(f"{prefix}labels"), sample)


class _About(Document):
    VERSION: ClassVar[int] = 2

    update: str
    """The digest of the update that these images made."""


def _file(root: Path, server_round: int, client: str) -> Path:
    return round_folder(root, server_round) / f"client-{client}.safetensors"


def write_truth(root: Path, server_round: int, client: str, update: Update, truth: Truth) -> None:
    file = _file(root, server_round, client)
    make_private(file.parent)
    write_tensors(file, truth.tensors(), _About(update=digest(update.values, update.bitmap)))


def read_truth(root: Path, capture: Capture) -> Truth | None:
    file = _file(root, capture.sent.round, capture.client)
    if not file.exists():
        return None
    tensors, about = read_tensors(file, _About, "originals", "strangers")
    if about.update != digest(capture.update.values, capture.update.bitmap):
        raise BadInputError(f"{file} holds the images of another update than the captured one.")
    return Truth.of(tensors)
