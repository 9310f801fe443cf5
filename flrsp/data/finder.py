"""Finding the image that a table's cell means."""

from collections import defaultdict
from pathlib import Path

from flrsp.data.files import SUFFIXES
from flrsp.data.names import split_in, tidy


class Finder:
    """A cell may hold any ending of the path, in any letter case, with or without the suffix."""

    def __init__(self, root: Path, images: list[Path]):
        self.root = root
        self._by_ending: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for file in images:
            parts = _parts(str(file))[0]
            for length in range(1, len(file.parts) - len(root.parts) + 1):
                self._by_ending[parts[-length:]].append(file)

    def find(self, cell: str, table: Path, split: str | None = None) -> list[Path]:
        """More than one only if neither the suffix, the table's place nor the split settles it."""
        parts, suffix = _parts(cell)
        endings = (parts[start:] for start in range(len(parts)))  # another machine's path, too
        found = next((self._by_ending[end] for end in endings if end in self._by_ending), [])
        split = split or split_in(self.parts_of(table))
        for fits in (
            lambda file: file == table.parent / cell,
            lambda file: table.parent in file.parents,
            lambda file: split_in(self.parts_of(file)[:-1]) == split,
            lambda file: file.suffix.lower() == suffix,
        ):
            if len(found) > 1:
                found = list(filter(fits, found)) or found
        return found

    def knows(self, cell: str) -> bool:
        return _parts(cell)[0][-1:] in self._by_ending

    def parts_of(self, file: Path) -> tuple[str, ...]:
        return file.parts[len(self.root.parts) :] if self.root in file.parents else (file.name,)


def _parts(path: str) -> tuple[tuple[str, ...], str]:
    """The parts, of which the last has no suffix, and the suffix."""
    *folders, name = tidy(path).casefold().replace("\\", "/").split("/")
    stem, dot, ending = name.rpartition(".")
    stem, suffix = (stem, dot + ending) if dot + ending in SUFFIXES else (name, "")
    if stem.isdecimal():  # a spreadsheet drops the zeros of 00012
        stem = stem.lstrip("0") or "0"
    return (*folders, stem), suffix
