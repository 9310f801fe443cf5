"""Fewer bits for each value, with unbiased rounding as in QSGD (Alistarh et al., NeurIPS 2017)."""

from dataclasses import dataclass, replace

import numpy as np

from flrsp.defences.draft import Draft


@dataclass(frozen=True)
class Quantise:
    """Only the values that leave are rounded, so the work is done when the draft is finished."""

    bits: int

    def __call__(self, draft: Draft, generator: np.random.Generator) -> Draft:
        return replace(draft, bits=self.bits)
