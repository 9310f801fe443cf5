"""Decoding a source once, into a file that every process maps into memory."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from filelock import FileLock

from flrsp.data.images import decode, short_side
from flrsp.data.source import Example, Source
from flrsp.errors import BadInputError
from flrsp.storage.files import cache_folder, replacing, write_text

VERSION = 2
MAX_IMAGES = 5_000_000


@dataclass(frozen=True)
class Decoded:
    images: np.ndarray
    """uint8 of shape (count, 3, side, side), mapped from disk."""
    labels: np.ndarray
    is_test: np.ndarray
    identities: np.ndarray
    """Equal for images whose pixels are."""
    classes: tuple[str, ...]
    digest: str
    """Of the pixels, labels and splits."""


def decoded(key: str, source: Callable[[], Source], largest_side: int) -> Decoded:
    """The images at their own size, or at `largest_side` if they are larger."""
    pixels, index = _files(key, largest_side)
    with FileLock(pixels.with_suffix(".lock")):
        if not (index.exists() and pixels.exists()):
            side = _decode_all(source(), largest_side, pixels, index)
            # A run settles on the images' own size and then asks for that: the same pixels.
            for file, alias in zip((pixels, index), _files(key, side), strict=True):
                with suppress(FileExistsError):
                    alias.symlink_to(file.name)
    about = json.loads(index.read_bytes())
    shape = (len(about["labels"]), 3, about["side"], about["side"])
    return Decoded(
        np.asarray(np.memmap(pixels, np.uint8, "r", shape=shape)),
        np.array(about["labels"], np.int64),
        np.array(about["is_test"], bool),
        np.array(about["identities"], np.int64),
        tuple(about["classes"]),
        about["digest"],
    )


def _files(key: str, largest_side: int) -> tuple[Path, Path]:
    name = hashlib.sha256(os.fsencode(f"{VERSION} {largest_side} {key}")).hexdigest()[:32]
    return cache_folder() / f"{name}.rgb", cache_folder() / f"{name}.json"


def _decode_all(source: Source, largest_side: int, pixels: Path, index: Path) -> int:
    """Write both files, and return the side of the images."""
    found = [(e.label, e.test) for e in islice(source.examples(), MAX_IMAGES + 1)]
    if not 0 < len(found) <= MAX_IMAGES:
        raise BadInputError(f"A dataset must hold between 1 and {MAX_IMAGES:,} images.")
    side = 1
    for example in source.examples():
        side = min(max(side, short_side(example)), largest_side)
        if side == largest_side:
            break
    needed = len(found) * 3 * side * side
    if needed > shutil.disk_usage(pixels.parent).free:
        raise BadInputError(
            f"Decoding {len(found):,} images at {side} px takes {needed / 1e9:.1f} GB, more than "
            f"is free in {pixels.parent}. Lower image-size, or point FLRSP_CACHE elsewhere."
        )
    names = {label for label, _ in found}
    numeric = all(name.isdecimal() for name in names)
    classes = source.classes() or sorted(names, key=lambda n: (int(n) if numeric else 0, n))
    numbers = {name: number for number, name in enumerate(classes)}
    digest = hashlib.sha256(repr(found).encode())
    identities, size = [], 3 * side * side
    with replacing(pixels) as scratch, scratch.open("wb") as file:
        for block in _blocks(source.examples(), side):
            digest.update(block)
            for start in range(0, len(block), size):
                pixels_hash = hashlib.sha256(block[start : start + size]).digest()
                identities.append(int.from_bytes(pixels_hash[:7]))
            file.write(block)
    about = {
        "side": side,
        "classes": classes,
        "labels": [numbers[label] for label, _ in found],
        "is_test": [test for _, test in found],
        "identities": identities,
        "digest": digest.hexdigest(),
    }
    write_text(index, json.dumps(about))
    return side


def _blocks(examples: Iterator[Example], side: int) -> Iterator[bytes]:
    """Decoded images in order, with a bounded number in memory at a time."""

    def decode_block(block: list[Example]) -> bytes:
        return b"".join(decode(example, side).tobytes() for example in block)

    threads = min(os.cpu_count() or 1, 16)
    with ThreadPoolExecutor(threads) as pool:
        while batch := list(islice(examples, 128 * threads)):
            yield from pool.map(decode_block, [batch[i : i + 32] for i in range(0, len(batch), 32)])
