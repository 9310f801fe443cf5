"""Keeping freed memory in the process.

glibc gives large blocks back to the kernel, and faulting them in again can take longer than the
arithmetic on them.
"""

import ctypes
import gc
import platform
from functools import cache

# The environment variable, mallopt's number for the same option, and the value.
_OPTIONS = (
    ("MALLOC_TRIM_THRESHOLD_", -1, -1),
    ("MALLOC_MMAP_MAX_", -4, 0),
    ("MALLOC_ARENA_MAX", -8, 1),
)
REUSE_MEMORY = {variable: str(value % 2**64) for variable, _, value in _OPTIONS}
"""For a new process. Unlike `reuse_memory`, it also reaches threads that start early."""


def reuse_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        for _, option, value in _OPTIONS:
            ctypes.CDLL(None).mallopt(option, value)


@cache
def _spare_old_objects() -> None:
    gc.freeze()


def drop_old_messages() -> None:
    """Flower's records refer to themselves, so their arrays wait for the garbage collector, and
    Ray meanwhile spreads into fresh memory. Sparing what start-up made keeps this quick."""
    _spare_old_objects()
    gc.collect()
