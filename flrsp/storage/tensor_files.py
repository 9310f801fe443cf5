"""Versioned safetensors files with a JSON description: checkpoints, captures, ground truth."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from flrsp.errors import BadInputError, require_version
from flrsp.storage.files import replacing


def write_tensors(
    path: Path, version: int, tensors: dict[str, np.ndarray], about: dict[str, Any]
) -> None:
    metadata = {"version": str(version), "about": json.dumps(about)}
    with replacing(path) as scratch:
        contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
        scratch.write_bytes(save(contiguous, metadata))


def read_tensors(
    path: Path, version: int, only_about: bool = False
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The tensors and the description that `write_tensors` stored."""
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            require_version(metadata.get("version"), version, path)
            names = [] if only_about else file.keys()
            return {name: file.get_tensor(name) for name in names}, json.loads(metadata["about"])
    except (SafetensorError, OSError, ValueError, KeyError) as error:
        raise BadInputError(f"{path} is missing, cut off or damaged ({error}).") from error
