"""The settings of the defences. Each is independent of the others, and they combine."""

from typing import Annotated

from pydantic import Field

from flrsp.config.key_values import Count, KeyValues, Names, Positive, Share


class DefenceSettings(KeyValues):
    mask_rate: Share = 0.5
    """R, the chance that a coordinate is withheld: from 0 up to but not including 1, so 0.5
    is half."""
    top_k: Annotated[Positive, Field(le=1)] | None = None
    """Keep only this share of the coordinates, the largest by size: 0.1 is a tenth. The mask
    then withholds some of those. Unset: all."""
    bits: Annotated[Count, Field(le=16)] | None = None
    """Round each shared value to so many bits, from 1 to 16. Unset: float32."""
    noise: Positive | None = None
    """Add Gaussian noise of this many times the update's root mean square. It is the paper's DP
    baseline, and earns no epsilon. Unset: none."""
    defence: Names = ()
    """Your own defences, as `module:name` or `file.py:name`. They run first, in this order."""
