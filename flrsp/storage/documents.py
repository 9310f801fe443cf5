"""Documents as JSON files."""

from pathlib import Path
from typing import TypeVar

from flrsp.config.document import Document
from flrsp.storage.files import read_bytes, write_text

Kind = TypeVar("Kind", bound=Document)


def read_document(path: Path, kind: type[Kind]) -> Kind:
    return kind.from_json(read_bytes(path), path)


def write_document(path: Path, document: Document, indent: int | None = 2) -> None:
    write_text(path, document.to_json(indent))
