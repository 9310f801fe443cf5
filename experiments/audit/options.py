"""What the user can choose about an audit."""

from typing import Literal

from flrsp.config.key_values import Count, KeyValues, Names, Positive

SECONDS_PER_UPDATE = 30


class AuditOptions(KeyValues):
    budget: Positive | None = None
    """The work for all attacks, in seconds of two idle cores. Unset: 30 for each update."""
    updates: Count | None = None
    """Attack only the first so many updates of each round. Unset: all."""
    attacks: Names = ()
    """The attacks to run, by name or as `module:name` or `file.py:name`. Unset: all that apply."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where the attacks run."""
    images: bool = True
    """Whether the results may show private pictures."""
    example: bool = True
    """Where an update does not leak, also show what one image under the same mask gives."""
    controls: bool = True
    """Where an update does not leak, find how far the attacks reach. Without that it is never
    called clean."""
