"""A table file as rows of text, whatever program saved it."""

import csv
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from flrsp.data.names import tidy
from flrsp.errors import BadInputError
from flrsp.storage.files import read_bytes

SUFFIXES = {".csv", ".tsv", ".jsonl", ".parquet"}
SEPARATORS = ",;\t| "
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""What spreadsheets write."""
MAX_BYTES = 1 << 30
"""About 200 bytes for each of the most images that a dataset may have."""
Rows = list[list[str]]


def readings(file: Path) -> Iterator[Rows]:
    """Each way in which the file could be meant. Only its images can tell which is right."""
    suffix = file.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods", ".numbers"):
        raise BadInputError(f"{file} is a workbook. Save its sheet of labels as CSV.")
    if suffix == ".parquet":
        from flrsp.data.parquet import records_of  # pyarrow is slow to import

        yield _from_records(records_of(file))
    elif suffix == ".jsonl":
        lines = enumerate(io.StringIO(_text_of(file), newline=None), 1)
        yield _from_records([_record(file, *line) for line in lines if line[1].strip()])
    else:
        text = _text_of(file)
        for separator in sorted(SEPARATORS, key=lambda each: (each == " ", -text.count(each))):
            yield _split(text, separator)


def _text_of(file: Path) -> str:
    if file.is_file() and file.stat().st_size > MAX_BYTES:
        raise BadInputError(f"{file} is above the limit of {MAX_BYTES >> 20:,} MB for a table.")
    decoded = from_bytes(read_bytes(file), cp_isolation=ENCODINGS, threshold=1).best()
    if decoded is None:
        raise BadInputError(f"{file} is not text. Save it as UTF-8.")
    return str(decoded)


def _split(text: str, separator: str) -> Rows:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        return [[tidy(cell) for cell in row] for row in reader]
    except csv.Error:  # a stray quote has swallowed the rest, under this separator
        return []


def _record(file: Path, number: int, line: str) -> dict[str, Any]:
    try:
        return dict(json.loads(line))
    except (ValueError, TypeError) as error:
        raise BadInputError(f"{file}, line {number}, is not a JSON object: {error}") from error


def _from_records(records: list[dict[str, Any]]) -> Rows:
    header = list(dict.fromkeys(key for record in records for key in record))
    return [header, *([_cell(record.get(key)) for key in header] for record in records)]


def _cell(value: Any) -> str:
    if isinstance(value, list) and len(value) <= 1:
        return _cell(value[0] if value else None)
    return "" if value is None else tidy(str(value))
