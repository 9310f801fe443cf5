"""A site's node config: its name, its data and its policy. No run config can change it."""

from typing import Annotated

from pydantic import Field

from flrsp.config.key_values import Count, KeyValues, Positive, Share

SiteName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
MIN_IMAGES = 2048
"""Four times the largest update that has given a picture away; see docs/audits.md."""


class Site(KeyValues):
    name: SiteName
    """The site's name in the federation: letters, digits, `_`, `.` and `-`."""
    data: str
    """The folder of the site's images."""
    min_mask_rate: Share = 0.2
    """Refuse a run with a lower mask rate."""
    min_images: Count = MIN_IMAGES
    """Refuse to send an update made from fewer distinct images, unless it has DP."""
    max_dp_epsilon: Positive = 8.0
    """A run whose epsilon is above this counts as having no DP."""
    dp_delta: Annotated[Positive, Field(lt=1)] = 1e-5
    """The delta at which the site reckons every epsilon."""
    dp_budget: Positive | None = None
    """The epsilon that all runs together may spend. With it, runs without DP are refused."""
    ledger: str | None = None
    """The file that records DP spending. Needed with `dp-budget`."""
