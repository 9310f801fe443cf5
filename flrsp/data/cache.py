"""Decoded images, kept in a file that every process maps into memory.

A dataset has one entry for each size at which it is used. An entry that is out of date or damaged
is deleted and made again.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from flrsp.data.decoding import Request, decode_all
from flrsp.data.index import Index
from flrsp.data.source import Source
from flrsp.errors import BadInputError, FlrspError
from flrsp.storage.documents import read_document, write_document
from flrsp.storage.files import cache_folder


class Decoded(NamedTuple):
    images: np.ndarray
    """uint8 of shape (count, 3, side, side), mapped from disk."""
    about: Index


def decoded(name: str, fingerprint: str, source: Callable[[], Source], request: Request) -> Decoded:
    """`name` says which dataset this is, and `fingerprint` changes whenever its images do."""
    stem, state = cache_folder() / _hashed(repr((name, request.exact))), _hashed(fingerprint)
    if found := _find(stem, state, request):
        return found
    try:
        lock = FileLock(f"{stem}.lock").acquire()
    except OSError as error:
        raise FlrspError(
            f"Could not write to the cache {stem.parent}: {error.strerror}. Point FLRSP_CACHE at "
            "a folder that you can write to."
        ) from error
    with lock:
        if found := _find(stem, state, request):  # another process has made it meanwhile
            return found
        _remove_useless(stem, state, request)
        pixels = Path(f"{stem}-{request.largest_side}.rgb")
        index = decode_all(source(), request, state, pixels)
        write_document(pixels.with_suffix(".json"), index, indent=None)
        return Decoded(index.mapped(pixels), index)


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:32]


def _current(pixels: Path, state: str) -> Index | None:
    with suppress(BadInputError):
        index = read_document(pixels.with_suffix(".json"), Index)
        if index.state == state:
            return index
    return None


def _find(stem: Path, state: str, request: Request) -> Decoded | None:
    for pixels in stem.parent.glob(f"{stem.name}-*.rgb"):
        index = _current(pixels, state)
        if index and index.fits(request.largest_side) and _is_read_as(index, request):
            with suppress(OSError, ValueError, IndexError):  # the file is shorter than its index
                images = index.mapped(pixels)
                if index.digests(images) == (index.digest, index.checksum):
                    return Decoded(images, index)
    return None


def _is_read_as(index: Index, request: Request) -> bool:
    measured_for_it = request.may_measure and request.reading == index.asked
    return measured_for_it or request.reading == index.reading


def _remove_useless(stem: Path, state: str, request: Request) -> None:
    """Keep only the entries that hold today's images at another size."""
    useful = {stem.name}
    for pixels in stem.parent.glob(f"{stem.name}-*.rgb"):
        index = _current(pixels, state)
        if index and not index.fits(request.largest_side):
            useful.add(pixels.stem)
    for file in stem.parent.glob(f"*{stem.name}*"):
        if file.stem not in useful:
            file.unlink()
