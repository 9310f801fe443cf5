"""The rows of an Arrow table with an image and a label column, from parquet or the hub."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from flrsp.data.source import Example, Split
from flrsp.errors import BadInputError

LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "target")
BATCH = 256


def image_columns(schema: pa.Schema) -> list[str]:
    """Those with a file's bytes, or with the bytes and path that `datasets` stores."""

    def holds_images(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return bool({"bytes", "path"} & {field.name for field in kind})
        return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))

    found = [field.name for field in schema if holds_images(field.type)]
    return [name for name in found if name in ("image", "img")] or found


def class_names(schema: pa.Schema, column: str) -> list[str]:
    """Those that Hugging Face `datasets` records in a table's schema."""
    about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    label = about.get("info", {}).get("features", {}).get(column, {})
    label = label[0] if isinstance(label, list) else label.get("feature", label)
    return list(label.get("names", []))


@dataclass(frozen=True)
class ImageTable:
    where: str
    split: Split
    schema: pa.Schema
    batches: Callable[[list[str]], Iterable[pa.RecordBatch]]
    """Of some columns."""
    wanted_column: str | None
    folders: tuple[Path, ...] = ()
    """Where a relative path may start."""

    @property
    def label_column(self) -> str:
        columns = {name.lower(): name for name in self.schema.names}
        for name in [self.wanted_column] if self.wanted_column else LABEL_COLUMNS:
            if name.lower() in columns:
                return str(columns[name.lower()])
        return ""

    @property
    def classes(self) -> list[str]:
        return class_names(self.schema, self.label_column)

    def examples(self) -> Iterator[Example]:
        images, column = image_columns(self.schema), self.label_column
        if len(images) != 1:
            raise BadInputError(f"{self.where} needs one image column, but has {len(images)}.")
        if not column and self.split == "train":
            choices = ", ".join(name for name in self.schema.names if name not in images)
            raise BadInputError(
                f"{self.where} has no label. Set label-column to one of: {choices}."
            )
        labels = self._labels(column) if column else None
        for number, image in enumerate(self._values(images[0])):
            name, label = f"{self.where}, row {number}", labels[number] if labels else ""
            yield Example(name, self._image(image), label, self.split)

    def _values(self, column: str) -> Iterator[Any]:
        for batch in self.batches([column]):
            yield from batch.column(column).to_pylist()

    def _image(self, value: Any) -> Path | bytes:
        if not isinstance(value, dict) or value.get("bytes") or not value.get("path"):
            return (value.get("bytes") if isinstance(value, dict) else value) or b""
        places = [folder / value["path"] for folder in self.folders]
        return next(filter(Path.exists, places), Path(value["path"]))

    def _labels(self, column: str) -> list[str]:
        """The hub marks a secret label with -1, which elsewhere is a class beside +1."""
        names, labels = self.classes, []
        for number, value in enumerate(self._values(column)):
            label = (value or [None])[0] if isinstance(value, list) and len(value) <= 1 else value
            if isinstance(label, float) and label.is_integer():
                label = int(label)
            if names and isinstance(label, int) and label < len(names):
                label = names[label] if label >= 0 else None
            elif label is not None and not isinstance(label, str if names else int | str):
                raise BadInputError(
                    f"{self.where}, row {number}, has the label {label!r}. An image needs one "
                    "class; label-column chooses another column."
                )
            labels.append("" if label is None else str(label))
        is_secret = self.split != "train" and set(labels) == {"-1"}
        return [""] * len(labels) if is_secret else labels
