"""Writing files so that a crash or a full disk never damages what was there."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from flrsp.errors import BadInputError, FlrspError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name `path` and the cause if the block cannot write."""
    try:
        yield
    except OSError as error:
        raise FlrspError(f"Could not write {path}: {error.strerror or error}.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch file, readable by its owner alone, that becomes `path` on success."""
    with writing(path):
        descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
        scratch = Path(name)
        try:
            yield scratch
            os.fsync(descriptor)
            scratch.replace(path)
        finally:
            os.close(descriptor)
            scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def require_unused(folder: Path, hint: str = "") -> None:
    """Refuse an output folder that already holds something."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInputError(f"{folder} is not an empty folder. Choose another one{hint}.")


@contextmanager
def lock_folder(folder: Path, refusal: str) -> Iterator[None]:
    """Hold the folder for one writer, or refuse at once."""
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise BadInputError(refusal) from None
    with lock:
        yield


def cache_folder() -> Path:
    """Where decoded images are kept between runs. They are private, and so is the folder."""
    folder = Path(os.environ.get("FLRSP_CACHE") or user_cache_path("flrsp")).absolute()
    with writing(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
