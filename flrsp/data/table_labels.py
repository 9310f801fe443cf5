"""Classes and splits from the tables that name a folder's images."""

from collections import Counter, defaultdict
from pathlib import Path

from flrsp.data.finder import Finder
from flrsp.data.label_table import LabelTable
from flrsp.data.names import folded, split_in
from flrsp.data.source import Example, Skipped
from flrsp.errors import BadInputError

FEWEST_TO_JUDGE = 10
"""With so many labelled images, a class for nearly each of them cannot be meant."""


def by_tables(
    images: list[Path], tables: list[LabelTable], finder: Finder, column: str | None
) -> tuple[list[Example], list[Skipped]]:
    """An image that no row labels gets no label. The skipped rows name no image."""
    found: dict[Path, tuple[Example, str]] = {}
    missing: list[Skipped] = []
    for table in tables:
        has_labels = len(tables) == 1 or not _only_lists(table, tables)
        labels = table.labels(column) if has_labels else [""] * len(table.rows)
        own_split = split_in(finder.parts_of(table.file))
        if own_split == "test" and set(labels) == {"-1"}:  # the mark of a secret label
            labels = [""] * len(labels)
        for (number, row), label in zip(table.rows.items(), labels, strict=True):
            where, cell = f"{table.file}, row {number}", row[table.file_column]
            split = (finder.knows(cell) and table.split(number)) or own_split
            files = finder.find(cell, table.file, split)
            if len(files) > 1:
                raise BadInputError(
                    f"{where}: '{cell}' could be {files[0]} or {files[1]}. Write its folder too."
                )
            if not files:
                missing.append(Skipped(where, "a row that names no image", cell))
            elif label:
                split = split or split_in(finder.parts_of(files[0])[:-1])
                _add(found, Example(str(files[0]), files[0], label, split or "train"), where)
    if not found:
        raise BadInputError(f"{tables[0].file} names images, but gives none of them a label.")
    labelled = _one_spelling([example for example, _ in found.values()], tables[0].file)
    by_name = {example.name: example for example in labelled}
    return [by_name.get(str(file)) or Example(str(file), file) for file in images], missing


def _only_lists(table: LabelTable, tables: list[LabelTable]) -> bool:
    """As a competition's `test.csv` does, which lacks the class column that `train.csv` has."""
    return not table.choices or (not table.usual_columns and any(t.usual_columns for t in tables))


def _add(found: dict[Path, tuple[Example, str]], example: Example, where: str) -> None:
    earlier, there = found.setdefault(Path(example.name), (example, where))
    if folded(earlier.label) != folded(example.label):
        raise BadInputError(
            f"{example.name} is '{earlier.label}' in {there}, and '{example.label}' in {where}. "
            "An image needs one class: correct the table, or choose one with labels=FILE."
        )
    if earlier.split == "train":  # a table of everything may lie beside those of the splits
        found[Path(example.name)] = example, where


def _one_spelling(examples: list[Example], table: Path) -> list[Example]:
    """Each class under its commonest spelling."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for example in examples:
        spellings[folded(example.label)][example.label] += 1
    if len(examples) >= FEWEST_TO_JUDGE and len(spellings) > 0.9 * len(examples):
        raise BadInputError(
            f"{table} gives {len(spellings):,} classes to {len(examples):,} images, such as "
            f"'{examples[0].label}'. Set label-column to the column that holds the class."
        )
    usual = {key: counts.most_common(1)[0][0] for key, counts in spellings.items()}
    return [example._replace(label=usual[folded(example.label)]) for example in examples]
