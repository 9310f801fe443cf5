"""What every source of images provides."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from flrsp.errors import BadInputError

TEST_SPLITS = ("test", "val", "valid", "validation")


class Example(NamedTuple):
    name: str
    """Where the image is, for error messages."""
    image: Path | bytes
    label: str
    test: bool


@dataclass(frozen=True)
class Source:
    fingerprint: str
    """Cheap to compute, and changes whenever the images do."""
    examples: Callable[[], Iterator[Example]]
    classes: Callable[[], list[str]] = list
    """The classes in order, if the source states one. Otherwise they are sorted by name."""


def fingerprint_of(files: Iterable[Path]) -> str:
    try:
        stats = [(str(file), file.stat()) for file in files]
    except OSError as error:
        raise BadInputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    return repr([(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats])


def test_split_among(names: Iterable[str]) -> str | None:
    """The split to evaluate on: `test` if there is one, else a validation split."""
    lowered = {name.lower(): name for name in names}
    return next((lowered[split] for split in TEST_SPLITS if split in lowered), None)
