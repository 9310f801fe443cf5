"""Decoding all of a source's images into one file of pixels."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from flrsp.config.document import Document
from flrsp.data.images import decode, short_side
from flrsp.data.source import Example, Source
from flrsp.errors import BadInputError
from flrsp.storage.files import replacing

MAX_IMAGES = 5_000_000
MAX_THREADS = 16
BLOCK = 32
"""Images that a thread decodes at a time."""
IDENTITY_BYTES = 7
"""Of a picture's SHA-256: the most that fits a positive int64."""


class Index(Document):
    """What the file of pixels holds."""

    state: str
    """Of the source, when it was decoded."""
    side: int
    scaled_down: bool
    """Whether some images may be larger than `side`."""
    classes: tuple[str, ...]
    labels: list[int]
    is_test: list[bool]
    identities: list[int]
    digest: str

    def serves(self, largest_side: int) -> bool:
        return self.side == largest_side if self.scaled_down else self.side <= largest_side

    def examples(self) -> list[tuple[str, bool]]:
        pairs = zip(self.labels, self.is_test, strict=True)
        return [(self.classes[label], test) for label, test in pairs]


def digest_of(examples: list[tuple[str, bool]], blocks: Iterable[bytes | memoryview]) -> str:
    """Of each image's class and split, and then of the pixels."""
    hasher = hashlib.sha256(repr(examples).encode())
    for block in blocks:
        hasher.update(block)
    return hasher.hexdigest()


def decode_all(source: Source, largest_side: int, exact: bool, state: str, pixels: Path) -> Index:
    found = [(e.label, e.test) for e in islice(source.examples(), MAX_IMAGES + 1)]
    if not 0 < len(found) <= MAX_IMAGES:
        raise BadInputError(f"A dataset must hold between 1 and {MAX_IMAGES:,} images.")
    side = largest_side if exact else _side(source, largest_side)
    size = 3 * side * side
    if len(found) * size > shutil.disk_usage(pixels.parent).free:
        raise BadInputError(
            f"Decoding {len(found):,} images at {side} px takes {len(found) * size / 1e9:.1f} GB, "
            f"more than is free in {pixels.parent}. Lower image-size, or point FLRSP_CACHE "
            "elsewhere."
        )
    identities = []

    def written() -> Iterator[bytes]:
        with replacing(pixels) as file:
            for block in _blocks(source.examples(), side):
                for start in range(0, len(block), size):
                    picture_hash = hashlib.sha256(block[start : start + size]).digest()
                    identities.append(int.from_bytes(picture_hash[:IDENTITY_BYTES]))
                file.write(block)
                yield block

    digest = digest_of(found, written())
    classes = source.classes() or _sorted_classes({label for label, _ in found})
    numbers = {name: number for number, name in enumerate(classes)}
    return Index(
        state=state,
        side=side,
        scaled_down=side == largest_side,
        classes=tuple(classes),
        labels=[numbers[label] for label, _ in found],
        is_test=[test for _, test in found],
        identities=identities,
        digest=digest,
    )


def _side(source: Source, largest_side: int) -> int:
    side = 1
    for example in source.examples():
        side = max(side, short_side(example))
        if side >= largest_side:
            return largest_side
    return side


def _sorted_classes(names: set[str]) -> list[str]:
    if all(name.isdecimal() for name in names):
        return sorted(sorted(names), key=int)
    return sorted(names)


def _blocks(examples: Iterator[Example], side: int) -> Iterator[bytes]:
    """Decoded images in order, with a bounded number in memory at a time."""

    def decode_block(block: list[Example]) -> bytes:
        return b"".join(decode(example, side).tobytes() for example in block)

    threads = min(os.cpu_count() or 1, MAX_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        while batch := list(islice(examples, 4 * BLOCK * threads)):
            starts = range(0, len(batch), BLOCK)
            yield from pool.map(decode_block, [batch[start : start + BLOCK] for start in starts])
