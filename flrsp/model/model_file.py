"""`model.safetensors`: a trained model's state dict, which timm loads as it is."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from flrsp.config.model_spec import ModelSpec
from flrsp.errors import BadInputError
from flrsp.rounding import ceil_div
from flrsp.storage.files import replacing
from flrsp.storage.tensor_files import digest

VERSION = 1


def write_model(
    path: Path, model: nn.Module, spec: ModelSpec, classes: Sequence[str], **more: int | float
) -> None:
    """`more` goes into the metadata as JSON."""
    tensors = {name: tensor.cpu().clone() for name, tensor in model.state_dict().items()}
    metadata = {
        "version": str(VERSION),
        "model": spec.model_dump_json(),
        "classes": json.dumps(classes),
        "sha256": _checksum(tensors),
        **{key: json.dumps(value) for key, value in more.items()},
    }
    with replacing(path) as file:
        file.writelines(_in_fixed_order(save(tensors, metadata)))


def _in_fixed_order(data: bytes) -> tuple[bytes, bytes, memoryview]:
    """safetensors writes its metadata in a random order. Sorted, one model is always one file, so
    that sites can compare theirs with `sha256sum`."""
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.dumps(json.loads(data[8:end]), sort_keys=True).encode()
    header = header.ljust(8 * ceil_div(len(header), 8))  # keeps the tensors aligned
    return len(header).to_bytes(8, "little"), header, memoryview(data)[end:]


def read_model(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and metadata of any safetensors file. One of ours has its checksum checked."""
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            metadata = file.metadata() or {}
    except (OSError, SafetensorError) as error:
        raise BadInputError(f"{path} is missing, or not a safetensors file ({error}).") from error
    is_ours = {"model", "classes", "sha256"} <= metadata.keys()
    if is_ours and metadata["sha256"] != _checksum(tensors):
        raise BadInputError(f"{path} is damaged: it does not match its checksum.")
    return tensors, metadata


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    return digest(
        *(tensors[name].reshape(-1).view(torch.uint8).numpy() for name in sorted(tensors))
    )
