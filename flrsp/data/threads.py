"""Working through many images on all cores."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
MAX_THREADS = 16
BLOCK = 32
"""Items that a thread takes at a time."""


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """The results in order, with a bounded number in memory at a time."""
    threads, remaining = min(os.cpu_count() or 1, MAX_THREADS), iter(items)
    with ThreadPoolExecutor(threads) as pool:
        while batch := list(islice(remaining, 4 * BLOCK * threads)):
            blocks = [batch[start : start + BLOCK] for start in range(0, len(batch), BLOCK)]
            for results in pool.map(lambda block: list(map(work, block)), blocks):
                yield from results
