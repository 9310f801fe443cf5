"""A folder of parquet files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from flrsp.data.arrow import BATCH, ImageTable, class_names, image_columns
from flrsp.data.names import is_container, split_in, split_named
from flrsp.data.source import Example, Source, fingerprint_of
from flrsp.errors import BadInputError


def _opened(file: Path) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(file)
    except (pa.ArrowException, OSError) as error:
        raise BadInputError(f"Cannot read {file}: {error}") from error


def has_images(file: Path) -> bool:
    return bool(image_columns(_opened(file).schema_arrow))


def records_of(file: Path) -> list[dict[str, Any]]:
    """A table without images, which may name image files."""
    table = _opened(file).read()
    records: list[dict[str, Any]] = table.to_pylist()
    for column in table.column_names:
        if names := dict(enumerate(class_names(table.schema, column))):
            for record in records:
                record[column] = names.get(record[column])
    return records


def parquet_folder(root: Path, tables: list[Path], files: list[Path], column: str | None) -> Source:
    """A table belongs to the split that its path names, and otherwise to the training set. Its
    rows may point to others among `files`."""
    _require_one_dataset(root, tables)

    def opened(file: Path) -> ImageTable:
        table, split = _opened(file), split_in(file.relative_to(root).parts) or "train"

        def batches(columns: list[str]) -> Iterator[pa.RecordBatch]:
            try:
                yield from table.iter_batches(BATCH, columns=columns)
            except (pa.ArrowException, OSError) as error:
                raise BadInputError(f"Cannot read {file}: {error}") from error

        return ImageTable(
            str(file), split, table.schema_arrow, batches, column, (file.parent, root)
        )

    def examples() -> Iterator[Example]:
        for file in tables:
            yield from opened(file).examples()

    def classes() -> list[str]:
        return list(dict.fromkeys(name for file in tables for name in opened(file).classes))

    return Source(fingerprint_of(files) + repr(column), examples, classes)


def _require_one_dataset(root: Path, tables: list[Path]) -> None:
    """A download from the hub has a folder for each config, with a training split of its own."""
    configs = set()
    for file in tables:
        parts = file.relative_to(root).parts
        if split_in(parts) == "train":
            own = [part for part in parts[:-1] if not split_named(part) and not is_container(part)]
            configs.add("/".join(own))
    if len(configs) > 1:
        choices = ", ".join(str(root / config) for config in sorted(configs))
        raise BadInputError(f"{root} holds several datasets. Set dataset to one of: {choices}.")
