"""A change of the weights as 32-bit integers, whose sum over the sites cannot overflow.

A trained value takes one word. A running statistic takes two, since one round can move a variance
by millions while its neighbour needs nine decimals. The words of a vector are the trained ones,
the statistics' high words, and then their low words.
"""

import math

import numpy as np

from flrsp.config.site import MAX_SITES
from flrsp.errors import RefusalError
from flrsp.model.layout import Layout

WORD_BITS = 30
"""A full-range value. It leaves a sign bit, and one to spare for rounding."""
LOW_BITS = WORD_BITS - math.ceil(math.log2(MAX_SITES))
"""Of a statistic's low word, so that those of all sites add up without a carry."""
TRAINED_RANGE = 4.0
"""The least range of a step: far above any that trains, and it resolves 4e-9."""
STATISTIC_RANGE = TRAINED_RANGE * 2**LOW_BITS
"""The same resolution, with the second word."""


class DoesNotFitError(RefusalError):
    """A value is never clipped, since that would change the model in silence."""


def word_count(layout: Layout) -> int:
    return 2 * layout.shared_size - layout.trained_size


def word_mask(mask: np.ndarray, layout: Layout) -> np.ndarray:
    """Which words are shared, given which coordinates are."""
    return np.concatenate([mask, mask[layout.trained_size :]])


class FixedPoint:
    """The scales follow from the weights that the round started with, which every site has.

    They are powers of two, so that applying them rounds nothing, on any processor.
    """

    def __init__(self, layout: Layout, weights: np.ndarray):
        self.layout = layout
        self._ranges = {}
        for name in layout.trained | layout.statistics:
            tensor = layout.view(weights, name)
            least = TRAINED_RANGE if name in layout.trained else STATISTIC_RANGE
            largest = max(least, tensor.max(initial=0), -tensor.min(initial=0))
            self._ranges[name] = 2.0 ** math.frexp(np.nextafter(float(largest), 0))[1]

    def encode(self, vector: np.ndarray, step_size: float, share: float) -> np.ndarray:
        """`share` is this site's part of the round's weight; those of all sites add up to 1."""
        layout, words = self.layout, np.empty(word_count(self.layout), np.int32)
        statistics = layout.shared_size - layout.trained_size
        for name, limit in self._ranges.items():
            place = layout.slices[name]
            factor, values = step_size if name in layout.trained else 1.0, vector[place]
            largest = abs(factor) * float(max(values.max(initial=0), -values.min(initial=0)))
            if not largest <= limit:
                raise DoesNotFitError(
                    f"its change of {name} is NaN or above {limit:g}, and cannot be sealed; is the "
                    "learning rate too high?"
                )
            if name in layout.trained:
                words[place] = np.rint(values * (factor * share * 2**WORD_BITS / limit))
            else:
                scale = share * 2 ** (WORD_BITS + LOW_BITS) / limit
                whole = np.rint(values.astype(np.float64) * scale).astype(np.int64)
                words[place], words[statistics:][place] = np.divmod(whole, 2**LOW_BITS)
        return words

    def decode(self, words: np.ndarray) -> np.ndarray:
        """From the sum of the sites' words to sum(share * step), as float32."""
        layout, vector = self.layout, np.empty(self.layout.shared_size, np.float32)
        statistics = layout.shared_size - layout.trained_size
        for name, limit in self._ranges.items():
            place = layout.slices[name]
            if name in layout.trained:
                vector[place] = words[place]
                vector[place] *= limit / 2**WORD_BITS
            else:
                whole = words[place].astype(np.int64) * 2**LOW_BITS + words[statistics:][place]
                vector[place] = whole * (limit / 2 ** (WORD_BITS + LOW_BITS))
        return vector
