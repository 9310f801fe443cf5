"""One table of file names and labels: where its header is, and what its columns are."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self
from unicodedata import normalize

from flrsp.data.cells import Rows, readings
from flrsp.data.files import SUFFIXES
from flrsp.data.finder import Finder
from flrsp.data.names import folded, split_named, words_of
from flrsp.data.source import Split
from flrsp.errors import BadInputError

LABEL_NAMES = {"label", "labels", "class", "classes", "category", "target", "dx", "diagnosis"}
LABEL_NAMES |= {"classname", "labelname", "categoryname", "species", "breed"}
FILE_WORDS = {"file", "filename", "filepath", "path", "image", "img", "id", "name"}
SPLIT_NAMES = {"split", "set", "subset", "dataset", "partition", "usage", "phase"}
NO_LABEL = {"", "-", "?", "n/a", "#n/a", "na", "nan", "null"}


@dataclass(frozen=True)
class LabelTable:
    file: Path
    header: list[str]
    rows: dict[int, list[str]]
    """By their number in the file, without empty ones. Each is as long as the header."""
    file_column: int

    @classmethod
    def read(cls, file: Path, finder: Finder) -> Self | None:
        """None if it names none of the images."""
        best: tuple[int, Rows, int] | None = None
        for rows in readings(file):
            named, column = _file_column(rows, finder)
            if named and (not best or named > best[0]):
                best = named, rows, column
            if 2 * named > len(rows):
                break
        if not best:
            return None
        _, rows, column = best
        start = _header_row(rows, column, finder)
        width = max(len(row) for row in rows[max(start, 0) :])
        padded = [row + [""] * (width - len(row)) for row in rows]
        header = padded[start] if start >= 0 else [str(number + 1) for number in range(width)]
        body = {n: row for n, row in enumerate(padded, 1) if n > start + 1 and any(row)}
        return cls(file, header, body, column)

    def cells(self, column: int) -> list[str]:
        return [row[column] for row in self.rows.values()]

    @cached_property
    def split_column(self) -> int | None:
        for column, name in enumerate(self.header):
            if _plain(name) in SPLIT_NAMES and any(map(_split, self.cells(column))):
                return column
        return None

    def split(self, number: int) -> Split | None:
        """Of one row, if the table says."""
        cell = "" if self.split_column is None else self.rows[number][self.split_column]
        if cell and not _split(cell):
            raise BadInputError(
                f"{self.file}, row {number}, has the split '{cell}'. Write train, val or test."
            )
        return _split(cell)

    @cached_property
    def choices(self) -> list[int]:
        """The columns that could hold the class. One without a name is a row number."""
        taken = self.file_column, self.split_column
        return [c for c, name in enumerate(self.header) if name and c not in taken]

    @property
    def usual_columns(self) -> list[int]:
        return [c for c in self.choices if _plain(self.header[c]) in LABEL_NAMES]

    def labels(self, wanted: str | None) -> list[str]:
        """One for each row, and empty where it has none."""
        if wanted:
            columns = [c for c in self.choices if self.header[c].casefold() == wanted.casefold()]
        elif not self.usual_columns and (ticked := self._ticked()):
            return ticked
        else:
            columns = self.usual_columns or self.choices
        if len(columns) != 1:
            names = ", ".join(self.header[column] for column in columns or self.choices)
            problem = f"has no column '{wanted}'" if wanted else "may have its class in several"
            raise BadInputError(f"{self.file} {problem}. Set label-column to one of: {names}.")
        return [self._label(number, row[columns[0]]) for number, row in self.rows.items()]

    def _label(self, number: int, cell: str) -> str:
        if re.fullmatch(r"\[.*,.*\]", cell):
            raise BadInputError(
                f"{self.file}, row {number}, has several labels: {cell}. An image needs one class."
            )
        whole = re.fullmatch(r"(-?\d+)[.,]0+", cell)  # a column with gaps is saved as decimals
        return "" if folded(cell) in NO_LABEL else whole[1] if whole else cell

    def _ticked(self) -> list[str]:
        """Where each class has a column of its own, and each row a 1 in just one of them."""
        labels = []
        for number, row in self.rows.items():
            marks = [self._label(number, row[column]) for column in self.choices]
            if len(marks) < 2 or sorted(marks) != ["0"] * (len(marks) - 1) + ["1"]:
                return []
            labels.append(self.header[self.choices[marks.index("1")]])
        return labels


def _split(cell: str) -> Split | None:
    return split_named(normalize("NFKC", cell))


def _plain(name: str) -> str:
    return "".join(words_of(name))


def _file_column(rows: Rows, finder: Finder) -> tuple[int, int]:
    """How many images it names, and which it is. Whole file names beat numbers, which may be row
    numbers or classes, and so does a header that says so."""
    ranked = []
    for column in range(max(map(len, rows), default=0)):
        cells = [row[column] for row in rows if len(row) > max(column, 1)]
        if named := set(filter(finder.knows, cells)):
            have_suffix = all(Path(cell).suffix.lower() in SUFFIXES for cell in named)
            above = cells[: next(i for i, cell in enumerate(cells) if cell in named)]
            is_titled = any(FILE_WORDS.intersection(words_of(cell)) for cell in above)
            ranked.append((have_suffix, is_titled, len(named), -column))
    _, _, count, column = max(ranked, default=(False, False, 0, 0))
    return count, -column


def _header_row(rows: Rows, column: int, finder: Finder) -> int:
    """Of the rows above the first image, the likeliest; or -1. Others are titles, or name images
    that are missing."""
    first = next(n for n, row in enumerate(rows) if len(row) > column and finder.knows(row[column]))
    ranked = []
    for number, row in enumerate(rows[:first]):
        if len(row) > column and row[column] and sum(map(bool, row)) > 1:
            is_usual = any(_plain(cell) in LABEL_NAMES for cell in row)
            names_a_file = bool(re.search(r"\d|\.\w+$", row[column]))
            if is_usual or not names_a_file:
                ranked.append((is_usual, number))
    return max(ranked, default=(False, -1))[1]
