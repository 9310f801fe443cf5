"""What a client uploads."""

from dataclasses import dataclass

import numpy as np

from flrsp.errors import BadInputError

CHUNK = 1 << 16
"""Coordinates handled at a time, so that the temporaries stay in the CPU's cache."""


@dataclass(frozen=True)
class Update:
    """The shared values of a flat vector. A withheld coordinate is absent, not zero."""

    values: np.ndarray
    """float32, one for each set bit, in order."""
    bitmap: np.ndarray
    """uint8, eight coordinates a byte, the first in the highest bit; 1 means shared."""
    size: int
    examples: int

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.bitmap.nbytes

    def mask(self) -> np.ndarray:
        return np.unpackbits(self.bitmap, count=self.size).view(bool)

    def dense(self) -> np.ndarray:
        """The vector with zeros where values were withheld."""
        vector = np.zeros(self.size, np.float32)
        vector[np.flatnonzero(self.mask())] = self.values
        return vector

    def validate(self, size: int) -> None:
        """Refuse an update that is not a well-formed part of a vector of `size` values."""
        if self.values.dtype != np.float32 or self.bitmap.dtype != np.uint8:
            raise BadInputError("its values are not float32, or its bitmap is not uint8")
        if self.size != size or self.bitmap.shape != (-(-size // 8),):
            raise BadInputError(f"it has the wrong length: the model shares {size:,} values")
        shared = count_bits(self.bitmap)
        padding = self.bitmap[-1] & ((1 << -size % 8) - 1)
        if self.values.shape != (shared,) or padding:
            raise BadInputError(
                f"its bitmap marks {shared:,} values, but it holds {self.values.size:,}"
            )
        if shared and not np.isfinite([self.values.min(), self.values.max()]).all():
            raise BadInputError("it holds NaN or infinite values; is the learning rate too high?")
        if not 0 < self.examples < 2**31:
            raise BadInputError(f"it claims {self.examples} examples")


class DenseReply(Update):
    """Another app's whole arrays, as they arrived. Only its auditor knows what they hold."""


def count_bits(bitmap: np.ndarray) -> int:
    whole = len(bitmap) // 8 * 8
    words, rest = bitmap[:whole].view(np.uint64), bitmap[whole:]
    return int(np.bitwise_count(words).sum() + np.bitwise_count(rest).sum())
