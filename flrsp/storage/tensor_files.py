"""Safetensors files with a description and a checksum: checkpoints, captures, ground truth."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from flrsp.config.document import Document
from flrsp.errors import BadInputError, require_version
from flrsp.storage.documents import Kind
from flrsp.storage.files import replacing

Tensors = dict[str, np.ndarray]
WITHOUT_CHECKSUM = "1"
"""The version of these formats whose files have none."""


def digest(*arrays: np.ndarray) -> str:
    hasher = hashlib.sha256()
    for array in arrays:
        hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()


def _checksum(tensors: Mapping[str, np.ndarray], about: str) -> str:
    names = sorted(tensors)
    shapes = [(name, tensors[name].dtype.name, tensors[name].shape) for name in names]
    description = np.frombuffer(json.dumps([about, shapes]).encode(), np.uint8)
    return digest(description, *(tensors[name].reshape(-1) for name in names))


def write_tensors(path: Path, tensors: Mapping[str, np.ndarray], about: Document) -> None:
    contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    text = about.model_dump_json(by_alias=True, exclude_none=True)
    metadata = {"version": str(about.VERSION), "about": text, "sha256": _checksum(contiguous, text)}
    with replacing(path) as file:
        file.write(save(contiguous, metadata))


def read_tensors(path: Path, kind: type[Kind], *required: str) -> tuple[Tensors, Kind]:
    """The tensors and the description that `write_tensors` stored."""
    with _opened(path, kind) as (file, about):
        tensors = {name: file.get_tensor(name) for name in {*required, *file.keys()}}
        metadata = file.metadata()
    has_checksum = metadata["version"] != WITHOUT_CHECKSUM or "sha256" in metadata
    if has_checksum and metadata.get("sha256") != _checksum(tensors, metadata["about"]):
        raise BadInputError(f"{path} is damaged: it does not match its checksum.")
    return tensors, about


def read_description(path: Path, kind: type[Kind]) -> Kind:
    """Quickly, and so without the checksum."""
    with _opened(path, kind) as (_, about):
        return about


@contextmanager
def _opened(path: Path, kind: type[Kind]) -> Iterator[tuple[Any, Kind]]:
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            require_version(metadata.get("version"), kind.VERSION, path)
            yield file, kind.from_fields(json.loads(metadata["about"]), path)
    except (SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
        raise BadInputError(f"{path} is missing, cut off or damaged ({error}).") from error
