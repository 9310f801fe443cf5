"""Decoded images, kept in a file that every process maps into memory.

A dataset has one entry for each size at which it is used. An entry that is out of date or damaged
is deleted and made again.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from flrsp.data.decoding import Index, decode_all, digest_of
from flrsp.data.source import Source
from flrsp.errors import BadInputError, FlrspError
from flrsp.storage.documents import read_document, write_document
from flrsp.storage.files import cache_folder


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


def decoded(
    name: str,
    fingerprint: str,
    source: Callable[[], Source],
    largest_side: int,
    exact: bool = False,
) -> Decoded:
    """The images at their own size, or at `largest_side` if they are larger or if `exact`.

    `name` says which dataset this is, and `fingerprint` changes whenever its images do.
    """
    stem, state = cache_folder() / _hashed(repr((name, exact))), _hashed(fingerprint)
    if found := _find(stem, state, largest_side):
        return found
    try:
        lock = FileLock(f"{stem}.lock").acquire()
    except OSError as error:
        raise FlrspError(
            f"Could not write to the cache {stem.parent}: {error.strerror}. Point FLRSP_CACHE at "
            "a folder that you can write to."
        ) from error
    with lock:
        if found := _find(stem, state, largest_side):  # another process has made it meanwhile
            return found
        _remove_useless(stem, state, largest_side)
        pixels = Path(f"{stem}-{largest_side}.rgb")
        index = decode_all(source(), largest_side, exact, state, pixels)
        write_document(pixels.with_suffix(".json"), index, indent=None)
        return _mapped(pixels, index)


def _hashed(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]


def _current(pixels: Path, state: str) -> Index | None:
    with suppress(BadInputError):
        index = read_document(pixels.with_suffix(".json"), Index)
        if index.state == state:
            return index
    return None


def _find(stem: Path, state: str, largest_side: int) -> Decoded | None:
    for pixels in stem.parent.glob(f"{stem.name}-*.rgb"):
        index = _current(pixels, state)
        if index and index.serves(largest_side):
            with suppress(OSError, ValueError, IndexError):  # the file is shorter than its index
                data = _mapped(pixels, index)
                if digest_of(index.examples(), [data.images.data]) == index.digest:
                    return data
    return None


def _remove_useless(stem: Path, state: str, largest_side: int) -> None:
    """Keep only the entries that hold today's images at another size."""
    useful = {stem.name}
    for pixels in stem.parent.glob(f"{stem.name}-*.rgb"):
        index = _current(pixels, state)
        if index and not index.serves(largest_side):
            useful.add(pixels.stem)
    for file in stem.parent.glob(f"*{stem.name}*"):
        if file.stem not in useful:
            file.unlink()


def _mapped(pixels: Path, index: Index) -> Decoded:
    shape = (len(index.labels), 3, index.side, index.side)
    return Decoded(
        np.asarray(np.memmap(pixels, np.uint8, "r", shape=shape)),
        np.array(index.labels, np.int64),
        np.array(index.is_test, bool),
        np.array(index.identities, np.int64),
        index.classes,
        index.digest,
    )
