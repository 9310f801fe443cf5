"""Tables with an image and a label column: parquet files, and datasets on the hub."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from flrsp.data.source import TEST_SPLITS, Example, Source, fingerprint_of, test_split_among
from flrsp.errors import BadInputError

LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "target")


def parquet_folder(root: Path, files: list[Path]) -> Source:
    """A file belongs to the split that its path names, and otherwise to the training set."""
    split_of = {}
    for file in files:
        words = re.split("[^a-z]+", str(file.relative_to(root)).lower())
        split_of[file] = next((word for word in words if word in ("train", *TEST_SPLITS)), "train")
    test_split = test_split_among(split_of.values())

    def opened(file: Path) -> pq.ParquetFile:
        try:
            return pq.ParquetFile(file)
        except (pa.ArrowException, OSError) as error:
            raise BadInputError(f"Cannot read {file}: {error}") from error

    def examples() -> Iterator[Example]:
        for file, split in split_of.items():
            if split in ("train", test_split):
                table = opened(file)
                batches = table.iter_batches(256)
                yield from _rows(str(file), table.schema_arrow, batches, split == test_split)

    return Source(
        fingerprint_of(files), examples, lambda: _names(root, opened(files[0]).schema_arrow)
    )


def hub_dataset(name: str) -> Source:
    os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"  # a request beyond the download asked for
    import datasets

    try:
        splits = datasets.load_dataset(name)
    except Exception as error:  # the hub client raises many unrelated types
        raise BadInputError(
            f"dataset={name} is not a folder, and loading it from the hub failed: {error}"
        ) from error
    if "train" not in splits:
        raise BadInputError(f"dataset={name} has no train split, only {', '.join(splits)}.")
    used = [split for split in ("train", test_split_among(splits)) if split]

    def examples() -> Iterator[Example]:
        for split in used:
            batches = splits[split].with_format("arrow").iter(256)
            schema = splits[split].features.arrow_schema
            yield from _rows(f"{name} ({split})", schema, batches, split != "train")

    return Source(name, examples, lambda: _names(name, splits["train"].features.arrow_schema))


def _columns(where: object, schema: pa.Schema) -> tuple[str, str]:
    images = [f.name for f in schema if pa.types.is_struct(f.type) or f.type == pa.binary()]
    images = [name for name in images if name in ("image", "img")] or images
    labels = [name for name in LABEL_COLUMNS if name in schema.names]
    if len(images) != 1 or not labels:
        raise BadInputError(
            f"{where} needs one image column and a label column ({', '.join(LABEL_COLUMNS)}), "
            f"but has {', '.join(schema.names)}."
        )
    return images[0], labels[0]


def _names(where: object, schema: pa.Schema) -> list[str]:
    """The class names that Hugging Face `datasets` records in a table's schema."""
    about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    label = about.get("info", {}).get("features", {}).get(_columns(where, schema)[1], {})
    return list(label.get("names", []))


def _rows(
    where: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch], test: bool
) -> Iterator[Example]:
    (image_column, label_column), names = _columns(where, schema), _names(where, schema)
    rows = (row for batch in batches for row in batch.to_pylist())
    for number, row in enumerate(rows):
        name, image, label = f"{where}, row {number}", row[image_column], row[label_column]
        if isinstance(image, dict):
            image = image.get("bytes") or (image.get("path") and Path(image["path"]))
        if isinstance(label, int) and label < 0 and test:
            continue  # the hub's mark for a test image whose label is kept secret
        if isinstance(label, int) and names:
            label = names[label] if 0 <= label < len(names) else None
        if not image or not isinstance(label, int | str):
            raise BadInputError(f"{name} has no image or no valid label.")
        yield Example(name, image, str(label), test)
