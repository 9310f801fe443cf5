"""One range for all of a dataset's deep images, so that brightness stays comparable."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import numpy as np

from flrsp.config.reading import Reading
from flrsp.data.images import UnreadableError, opened
from flrsp.data.scans import Scan
from flrsp.data.source import Example
from flrsp.data.threads import in_threads

PERCENTILES = (0, 0.5, 99.5, 100)


def measure_range(examples: Iterable[Example], reading: Reading) -> tuple[float, float]:
    """From the least value to the greatest, of the training images if any of those is deep.

    It reaches at most as far again beyond the bulk of the values on each side, so that a hot pixel
    or a mark for missing data does not turn everything else grey.
    """
    found = [each for each in in_threads(partial(_spread, reading), examples) if each]
    spreads = np.array([own for split, own in found if split == "train"] or [s for _, s in found])
    if not len(spreads):
        return 0.0, 1.0
    least, low = spreads.min(0)[:2]
    high, greatest = spreads.max(0)[2:]
    reach = (high - low) or np.inf
    black, white = float(max(least, low - reach)), float(min(greatest, high + reach))
    return black, white if white > black else black + 1


def _spread(reading: Reading, example: Example) -> tuple[str, np.ndarray] | None:
    with suppress(UnreadableError), opened(example, reading) as content:
        if isinstance(content, Scan) and content.is_deep:
            values = content.values[np.isfinite(content.values)]
            if len(values):
                spread = np.percentile(values, PERCENTILES, method="nearest")
                return example.split, spread.astype(float)
    return None
