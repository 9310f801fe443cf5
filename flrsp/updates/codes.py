"""Values as codes of a few bits each.

A block of values has one scale, its largest size. Its levels lie evenly from minus to plus that
scale. A value goes to one of its two nearest levels at random, so that it is right on average.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from flrsp.errors import BadInputError
from flrsp.rounding import ceil_div

BLOCK = 256
"""Values that share a float32 scale, which so adds an eighth of a bit to each."""
MAX_BITS = 16


@dataclass(frozen=True)
class Codes:
    planes: np.ndarray
    """uint8: the lowest bit of every code, packed eight to a byte, then the next bit, and so on."""
    scales: np.ndarray
    bits: int
    count: int

    @classmethod
    def of(cls, values: np.ndarray, bits: int, generator: np.random.Generator) -> Self:
        blocks = _in_blocks(values)
        scales = np.abs(blocks).max(1)
        top = _top_code(bits)
        with np.errstate(invalid="ignore"):  # a NaN stays in its scale, where the server sees it
            blocks /= np.where(scales > 0, scales, 1)[:, None]
            levels = (blocks + 1) * (top / 2) + generator.random(blocks.shape, np.float32)
            codes = levels.clip(0, top).astype(np.uint16).reshape(-1)[: len(values)]
        planes = [np.packbits(codes & (1 << bit) != 0) for bit in range(bits)]
        return cls(np.concatenate(planes), scales, bits, len(values))

    def values(self) -> np.ndarray:
        if (
            not 1 <= self.bits <= MAX_BITS
            or self.count < 0
            or self.planes.shape != (self.bits * ceil_div(self.count, 8),)
            or self.scales.shape != (ceil_div(self.count, BLOCK),)
        ):
            raise BadInputError("it has the wrong length: its codes do not fit their description")
        codes = np.zeros(self.count, np.uint16)
        for bit, plane in enumerate(np.split(self.planes, self.bits)):
            codes |= np.unpackbits(plane, count=self.count).astype(np.uint16) << bit
        blocks = _in_blocks(codes)
        blocks /= _top_code(self.bits) / 2
        blocks -= 1
        with np.errstate(invalid="ignore"):
            blocks *= self.scales[:, None]
        return blocks.reshape(-1)[: self.count]


def _top_code(bits: int) -> int:
    """From two bits up, one code stays unused, so that the middle level is exactly zero."""
    return 1 if bits == 1 else 2**bits - 2


def _in_blocks(values: np.ndarray) -> np.ndarray:
    blocks = np.zeros((ceil_div(len(values), BLOCK), BLOCK), np.float32)
    blocks.reshape(-1)[: len(values)] = values
    return blocks
