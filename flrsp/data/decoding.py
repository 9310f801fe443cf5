"""Decoding all of a source's images into one file of pixels."""

import hashlib
import shutil
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from flrsp.config.reading import Reading
from flrsp.data.images import NeedsRangeError, UnreadableError, decode, short_side
from flrsp.data.index import SPLITS, Index
from flrsp.data.listing import Listing
from flrsp.data.pixel_range import measure_range
from flrsp.data.source import Example, Skipped, Source
from flrsp.data.threads import in_threads
from flrsp.errors import BadInputError, printable
from flrsp.storage.files import replacing

IDENTITY_BYTES = 7
"""Of a picture's SHA-256: the most that fits a positive int64."""
BLANK = 2
"""Levels by which a picture's pixels may differ, as after JPEG, while it is still one colour."""
UNREADABLE = "it cannot be read"


@dataclass(frozen=True)
class Request:
    largest_side: int
    reading: Reading
    exact: bool = False
    """Whether smaller images are enlarged to that side."""
    may_measure: bool = True
    """Whether a pixel range may be taken from the images."""


def decode_all(source: Source, request: Request, state: str, pixels: Path) -> Index:
    listing = Listing(source)
    side = request.largest_side if request.exact else _side(listing, request)
    if (size := listing.count * 3 * side * side) > shutil.disk_usage(pixels.parent).free:
        raise BadInputError(
            f"Decoding {listing.count:,} images at {side} px takes {size / 1e9:.1f} GB, more than "
            f"is free in {pixels.parent}. Lower image-size, or point FLRSP_CACHE elsewhere."
        )

    def written(reading: Reading) -> Index:
        index = _empty_index(listing, request, reading, side, state)
        _write(listing, index, pixels)
        digest, checksum = index.digests(index.mapped(pixels))
        return index.model_copy(update={"digest": digest, "checksum": checksum})

    try:
        return written(request.reading)
    except NeedsRangeError:
        if not request.may_measure:
            raise
    measured = measure_range(listing.examples(), request.reading)
    return written(request.reading.model_copy(update={"pixel_range": measured}))


def _side(listing: Listing, request: Request) -> int:
    side = 1
    for example in listing.for_training_and_testing():
        with suppress(UnreadableError):
            side = max(side, short_side(example, request.reading))
        if side >= request.largest_side:
            return request.largest_side
    return side


def _empty_index(
    listing: Listing, request: Request, reading: Reading, side: int, state: str
) -> Index:
    swapped = "There is no labelled test split, so the validation split is used for testing."
    return Index(
        state=state,
        side=side,
        scaled_down=side == request.largest_side,
        asked=request.reading,
        reading=reading,
        classes=tuple(listing.classes),
        labels=[],
        splits=[],
        identities=[],
        blank=[],
        names={},
        skipped=[Skipped(printable(name), *rest) for name, *rest in listing.unlabelled],
        notes=[swapped] if listing.tests_on_validation else [],
    )


def _write(listing: Listing, index: Index, pixels: Path) -> None:
    """Fill the index as the file grows."""
    numbers = {name: number for number, name in enumerate(index.classes)}
    first: dict[int, tuple[int, str]] = {}
    failed: dict[str, list[Skipped]] = {name: [] for name in index.classes}
    with replacing(pixels) as file:
        for example, picture in in_threads(partial(_picture, index), listing.examples()):
            if isinstance(picture, Skipped):
                failed[example.label].append(picture)
                continue
            data, identity, is_blank = picture
            position = len(index.labels)
            earlier, its_name = first.setdefault(identity, (position, example.name))
            if is_blank:
                index.blank.append(position)
            if is_blank or earlier != position:
                index.names.update(
                    {earlier: printable(its_name), position: printable(example.name)}
                )
            index.labels.append(numbers[example.label])
            index.splits.append(SPLITS.index(example.split))
            index.identities.append(identity)
            file.write(data)
        _require_readable(failed, Counter(index.classes[label] for label in index.labels))
    index.skipped.extend(each for own in failed.values() for each in own)


def _picture(index: Index, example: Example) -> tuple[Example, tuple[bytes, int, bool] | Skipped]:
    try:
        picture = decode(example, index.side, index.reading)
    except UnreadableError as error:
        return example, Skipped(printable(example.name), UNREADABLE, printable(error.cause))
    data = picture.tobytes()
    planes = np.frombuffer(data, np.uint8).reshape(3, -1)
    identity = int.from_bytes(hashlib.sha256(data).digest()[:IDENTITY_BYTES])
    return example, (data, identity, bool(np.ptp(planes, axis=1).max() <= BLANK))


def _require_readable(failed: dict[str, list[Skipped]], read: Counter[str]) -> None:
    """A few damaged files are left out. Half of a class is no accident."""
    for name, own in failed.items():
        if own and len(own) >= read[name]:
            raise BadInputError(
                f"{len(own):,} of the {len(own) + read[name]:,} images of the class '{name}' "
                f"cannot be read, such as {own[0].name}: {own[0].detail}."
            )
