"""What a client uploads."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from flrsp.errors import BadInputError
from flrsp.rounding import ceil_div
from flrsp.updates.codes import Codes

CHUNK = 1 << 16
"""Coordinates handled at a time, so that the temporaries stay in the CPU's cache."""
MAX_EXAMPLES = 2**31


@dataclass(frozen=True)
class Update:
    """The shared values of a flat vector. A withheld coordinate is absent, not zero."""

    DTYPE: ClassVar[str] = "float32"

    values: np.ndarray
    """One for each set bit, in order."""
    bitmap: np.ndarray
    """uint8, eight coordinates a byte, the first in the highest bit; 1 means shared."""
    size: int
    examples: int
    codes: Codes | None = None
    """If the first values were quantised, the form in which they travel."""

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays().values())

    def arrays(self) -> dict[str, np.ndarray]:
        """What is uploaded."""
        if not self.codes:
            return {"values": self.values, "bitmap": self.bitmap}
        return {
            "values": self.values[self.codes.count :],
            "bitmap": self.bitmap,
            "planes": self.codes.planes,
            "scales": self.codes.scales,
        }

    def mask(self) -> np.ndarray:
        return np.unpackbits(self.bitmap, count=self.size).view(bool)

    def dense(self) -> np.ndarray:
        """The vector with zeros where values were withheld."""
        vector = np.zeros(self.size, self.values.dtype)
        vector[np.flatnonzero(self.mask())] = self.values
        return vector

    def validate(self, size: int) -> None:
        """Refuse an update that is not a well-formed part of a vector of `size` values."""
        if self.values.dtype != self.DTYPE or self.bitmap.dtype != np.uint8:
            raise BadInputError(f"its values are not {self.DTYPE}, or its bitmap is not uint8")
        if self.size != size or self.bitmap.shape != (ceil_div(size, 8),):
            raise BadInputError(f"it has the wrong length: the model shares {size:,} values")
        shared = count_bits(self.bitmap)
        bits_past_the_end = np.unpackbits(self.bitmap[size // 8 :])[size % 8 :]
        if self.values.shape != (shared,) or bits_past_the_end.any():
            raise BadInputError(
                f"its bitmap marks {shared:,} values, but it holds {self.values.size:,}"
            )
        if not all_finite(self.values):
            raise BadInputError("it holds NaN or infinite values; is the learning rate too high?")
        if not 0 < self.examples < MAX_EXAMPLES:
            raise BadInputError(f"it claims {self.examples} examples")


class DenseReply(Update):
    """Another app's whole arrays, as they arrived. Only its auditor knows what they hold."""


class SealedUpdate(Update):
    """Words under a key stream. Its bitmap follows from a seed, and is not uploaded."""

    DTYPE: ClassVar[str] = "uint32"

    @property
    def nbytes(self) -> int:
        return self.values.nbytes


def select(vector: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """`vector[mask]`, chunk by chunk, which is several times quicker."""
    values, filled = np.empty(np.count_nonzero(mask), vector.dtype), 0
    for start in range(0, len(vector), CHUNK):
        kept = np.flatnonzero(mask[start : start + CHUNK])
        out = values[filled : filled + len(kept)]
        vector[start : start + CHUNK].take(kept, out=out, mode="wrap")  # "raise" would buffer `out`
        filled += len(kept)
    return values


def all_finite(values: np.ndarray) -> bool:
    """The extremes show any NaN or infinity, and need no array of booleans."""
    return bool(np.isfinite([values.min(initial=0), values.max(initial=0)]).all())


def count_bits(bitmap: np.ndarray) -> int:
    whole = len(bitmap) // 8 * 8
    words, rest = bitmap[:whole].view(np.uint64), bitmap[whole:]
    return int(np.bitwise_count(words).sum() + np.bitwise_count(rest).sum())
