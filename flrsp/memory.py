"""Keeping freed memory in the process.

glibc gives large blocks back to the kernel, and faulting them in again can take longer than the
arithmetic on them.
"""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

# Each option's number in glibc's malloc.h, and its value.
_NEVER_TRIM = (-1, -1)  # M_TRIM_THRESHOLD
_NEVER_MAP = (-4, 0)  # M_MMAP_MAX
_ONE_ARENA = (-8, 1)  # M_ARENA_MAX
REUSE_MEMORY = {
    "MALLOC_TRIM_THRESHOLD_": str(2**64 - 1),
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_ARENA_MAX": "1",
}
"""The same for a new process. Unlike `reuse_memory`, it also reaches threads that start early."""


def reuse_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        for option, value in (_NEVER_TRIM, _NEVER_MAP, _ONE_ARENA):
            ctypes.CDLL(None).mallopt(option, value)


@contextmanager
def importing_quickly() -> Iterator[None]:
    """A quarter of the time to import PyTorch and timm is the garbage collector's, in vain."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@cache
def _spare_old_objects() -> None:
    gc.freeze()


def drop_old_messages() -> None:
    """Flower's records refer to themselves, so their arrays wait for the garbage collector, and
    Ray meanwhile spreads into fresh memory. Sparing what start-up made keeps this quick."""
    _spare_old_objects()
    gc.collect()
