"""FLRSP's aggregation: each coordinate is averaged over the clients that shared it."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from copy import copy

import numpy as np
import torch

from flrsp.errors import BadInputError
from flrsp.rounding import ceil_div
from flrsp.updates.update import CHUNK, Update, count_bits

MAX_THREADS = 8
"""Adding is bound by memory, and gains nothing from more."""
MAX_COUNT = np.iinfo(np.uint8).max


class Sum:
    """A round's running sum(w * mask * value) and sum(w * mask). No update is kept or made dense.

    Floats round, so the result depends on the order of `add`, though not on the threads.
    """

    def __init__(self, size: int, sealed: bool = False):
        """Sealed words arrive weighted already, and are added modulo 2^32."""
        self.size, self.sealed = size, sealed
        self.numerator: np.ndarray = np.zeros(size, np.uint32 if sealed else np.float32)
        # While every weight is 1 it is a count, and bytes are quicker to add than floats.
        self.denominator: np.ndarray = np.zeros(size, np.uint8)
        self._weights: list[np.float32] = []

    def add(self, update: Update, weight: float) -> None:
        self._weights.append(np.float32(weight))
        if weight != 1 or len(self._weights) > MAX_COUNT:
            self.denominator = self.denominator.astype(np.float32, copy=False)
        chunks = ceil_div(update.size, CHUNK)
        # Half of the cores, since a simulation's other clients are still training.
        threads = min(ceil_div(torch.get_num_threads(), 2), MAX_THREADS, chunks)
        bounds = [CHUNK * (chunks * part // threads) for part in range(threads + 1)]
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(self._add_range, [update] * threads, bounds, bounds[1:]))

    def _add_range(self, update: Update, first: int, last: int) -> None:
        weight, read = self._weights[-1], count_bits(update.bitmap[: first // 8])
        for start in range(first, last, CHUNK):
            numerator = self.numerator[start : start + CHUNK]
            bits = update.bitmap[start // 8 : (start + CHUNK) // 8]
            mask = np.unpackbits(bits, count=len(numerator))
            shared = np.flatnonzero(mask.view(bool))
            values = update.values[read : read + len(shared)]
            read += len(shared)
            np.add.at(numerator, shared, values if weight == 1 or self.sealed else values * weight)
            self.denominator[start : start + CHUNK] += mask if weight == 1 else mask * weight

    def with_numerator(self, opened: np.ndarray) -> "Sum":
        """Of a sealed sum: the plain one, given its opened numerator."""
        plain = copy(self)
        plain.size, plain.sealed, plain.numerator = len(opened), False, opened
        plain.denominator = self.denominator[: len(opened)]
        return plain

    def mean(self, unbiased: int = 0, mask_rate: float = 0) -> np.ndarray:
        """The quotient, with 0 where nobody shared. It uses the sum up.

        The first `unbiased` coordinates are divided by the denominator's expectation instead,
        sum(w) * (1 - mask_rate), so that on average they take the whole unmasked step.
        """
        weights = np.array(self._weights)
        if not weights.any():
            raise BadInputError("Every client's weight is 0, so there is nothing to average.")
        expected = weights.sum() * (1 - mask_rate)
        return self._divide(weights[weights > 0].min(), unbiased, expected)

    def _divide(self, lightest: np.float32, unbiased: int, expected: np.float32) -> np.ndarray:
        """Only where nobody shared is the denominator below `lightest`, and there 0 is divided."""
        np.maximum(self.denominator, lightest.astype(self.denominator.dtype), out=self.denominator)
        self.numerator[:unbiased] /= expected
        self.numerator[unbiased:] /= self.denominator[unbiased:]
        return self.numerator


def keep_variances_positive(statistics: Mapping[str, np.ndarray]) -> None:
    """Adding a change can round a tiny running variance to zero or below."""
    for name, values in statistics.items():
        if name.endswith("running_var"):
            np.maximum(values, np.finfo(values.dtype).tiny, out=values)
