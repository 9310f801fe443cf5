"""Writing files so that a crash or a full disk never damages what was there."""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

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


def read_bytes(path: Path, offset: int = 0) -> bytes:
    try:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read()
    except OSError as error:
        raise BadInputError(f"Cannot read {path}: {error.strerror}.") from error


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a new file, readable by its owner alone, that becomes `path` on success.

    It has no name until it is whole, so that even a killed process leaves no private data behind.
    """
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    with writing(path), ExitStack() as cleanup:
        cleanup.callback(scratch.unlink, missing_ok=True)
        try:
            descriptor = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o600)
        except OSError:  # NFS has no nameless files
            descriptor = os.open(scratch, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600)
        file = cleanup.enter_context(os.fdopen(descriptor, "wb"))
        yield file
        file.flush()
        os.fsync(descriptor)
        folder = os.open(path.parent, os.O_RDONLY)
        cleanup.callback(os.close, folder)
        if not scratch.exists():  # with a folder's descriptor, Python follows the link in /proc
            os.link(f"/proc/self/fd/{descriptor}", scratch.name, dst_dir_fd=folder)
        scratch.replace(path)
        os.fsync(folder)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def append_line(path: Path, line: str) -> None:
    """The line is on disk when this returns, in a file that its owner alone can read."""
    with writing(path), open(path, "ab", opener=partial(os.open, mode=0o600)) as file:
        file.write(f"{line}\n".encode())
        file.flush()
        os.fsync(file.fileno())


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
    except OSError as error:
        raise FlrspError(f"Could not write to {folder}: {error.strerror}.") from error
    with lock:
        yield


def is_locked(folder: Path) -> bool:
    try:
        with lock_folder(folder, ""):
            return False
    except BadInputError:
        return True


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Hold a file for one writer, and wait for it if need be."""
    with writing(path), FileLock(f"{path}.lock"):
        yield


def cache_folder() -> Path:
    """Where decoded images are kept between runs. They are private, and so is the folder."""
    folder = Path(os.environ.get("FLRSP_CACHE") or user_cache_path("flrsp")).absolute()
    with writing(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
