"""A frozen backbone's features on disk, so that another run on the same images starts at once."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from flrsp.config.document import Document
from flrsp.errors import FlrspError
from flrsp.storage.files import cache_folder
from flrsp.storage.tensor_files import read_tensors, write_tensors

MOST_BYTES = 4 << 30
"""For all entries: those of CIFAR-10 on a ViT-S some twenty times over."""
SUFFIX = ".features"


def cached(key: str, compute: Callable[[], Tensor]) -> Tensor:
    """`key` is a digest of everything that decides the result. A damaged entry is made again."""
    file = cache_folder() / f"{key}{SUFFIX}"
    with suppress(FlrspError):
        return torch.from_numpy(read_tensors(file, Document, "features")[0]["features"])
    features = compute()
    with suppress(FlrspError, OSError):  # a full disk, or another process that is making room
        write_tensors(file, {"features": features.numpy()}, Document())
        _remove_oldest(file.parent)
    return features


def _remove_oldest(folder: Path) -> None:
    total = 0
    for file in sorted(folder.glob(f"*{SUFFIX}"), key=lambda each: -each.stat().st_mtime_ns):
        total += file.stat().st_size
        if total > MOST_BYTES:
            file.unlink()
