"""What a file of decoded pixels holds."""

import hashlib
from pathlib import Path

import numpy as np

from flrsp.config.document import Document
from flrsp.config.reading import Reading
from flrsp.data.source import Skipped, Split

SPLITS: tuple[Split, ...] = ("train", "test", "validation")
TRAIN, TEST, VALIDATION = range(3)


class Index(Document):
    state: str
    """Of the source, when it was decoded."""
    side: int
    scaled_down: bool
    """Whether some images may be larger than `side`."""
    asked: Reading
    reading: Reading
    """As asked, and with the pixel range if one had to be measured."""
    classes: tuple[str, ...]
    labels: list[int]
    splits: list[int]
    identities: list[int]
    """Equal for images whose pixels are."""
    blank: list[int]
    names: dict[int, str]
    """Of the blank images, and of those that have copies."""
    skipped: list[Skipped]
    notes: list[str]
    digest: str = ""
    """Of the training and test images: each one's class and split, and then the pixels."""
    checksum: str = ""
    """Of all pixels."""

    def fits(self, largest_side: int) -> bool:
        return self.side == largest_side if self.scaled_down else self.side <= largest_side

    def digests(self, images: np.ndarray) -> tuple[str, str]:
        """What `digest` and `checksum` have to be."""
        pairs = zip(self.labels, self.splits, strict=True)
        listed = [(self.classes[n], split == TEST) for n, split in pairs if split != VALIDATION]
        hasher = hashlib.sha256(repr(listed).encode())
        hasher.update(images[: len(listed)].data)
        digest = hasher.hexdigest()
        hasher.update(images[len(listed) :].data)
        return digest, hasher.hexdigest()

    def mapped(self, pixels: Path) -> np.ndarray:
        shape = (len(self.labels), 3, self.side, self.side)
        return np.asarray(np.memmap(pixels, np.uint8, "r", shape=shape))
