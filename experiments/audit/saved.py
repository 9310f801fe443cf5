"""An audit's folder while it is being filled, so that a stopped audit goes on."""

import hashlib
import shutil
from pathlib import Path
from typing import ClassVar

import numpy as np

from flrsp.config.document import Document
from flrsp.storage.files import require_unused, writing
from flrsp.storage.tensor_files import read_tensors, write_tensors

UNFINISHED = "unfinished"


class _About(Document):
    VERSION: ClassVar[int] = 2  # as in every tensor file, version 1 would mean no checksum

    seconds: float


def require_free(out: Path) -> None:
    """Refuse a folder that holds anything but a stopped audit."""
    if not (out / UNFINISHED).is_dir():
        require_unused(out)


class SavedAttempts:
    """Each attack's result, under all that it depends on."""

    def __init__(self, out: Path):
        """The folder shows private images, so only its owner can enter it."""
        self.folder = out / UNFINISHED
        with writing(out):
            out.mkdir(mode=0o700, parents=True, exist_ok=True)
            out.chmod(0o700)
            self.folder.mkdir(exist_ok=True)

    def load(self, key: object) -> tuple[np.ndarray, float] | None:
        if not self._file(key).exists():
            return None
        tensors, about = read_tensors(self._file(key), _About, "result")
        return tensors["result"], about.seconds

    def save(self, key: object, result: np.ndarray, seconds: float) -> None:
        write_tensors(self._file(key), {"result": result}, _About(seconds=seconds))

    def clear(self) -> None:
        shutil.rmtree(self.folder)

    def _file(self, key: object) -> Path:
        return self.folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()}.safetensors"
