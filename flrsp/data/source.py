"""What every source of images provides."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from flrsp.errors import BadInputError

Split = Literal["train", "test", "validation"]


class Example(NamedTuple):
    name: str
    """Where the image is, for messages."""
    image: Path | bytes | np.ndarray
    label: str = ""
    """Empty if it has none."""
    split: Split = "train"


class Skipped(NamedTuple):
    name: str
    cause: str
    detail: str = ""
    """What is true of this file alone."""


@dataclass(frozen=True)
class Source:
    fingerprint: str
    """Cheap to compute, and changes whenever the images do."""
    examples: Callable[[], Iterator[Example]]
    classes: Callable[[], list[str]] = list
    """The classes in order, if the source states one. Otherwise they are sorted by name."""
    skipped: Sequence[Skipped] = ()
    notes: Sequence[str] = ()
    """Choices that were made for the user."""


def fingerprint_of(files: Iterable[Path]) -> str:
    try:
        stats = [(str(file), file.stat()) for file in files]
    except OSError as error:
        raise BadInputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    return repr([(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats])


def listed(examples: list[Example], skipped: list[Skipped], notes: Sequence[str] = ()) -> Source:
    """A source of image files, whose labels and splits are part of its fingerprint."""
    files = fingerprint_of(Path(example.name) for example in examples)
    labels = repr([(example.label, example.split) for example in examples])
    return Source(files + labels, lambda: iter(examples), skipped=skipped, notes=notes)
