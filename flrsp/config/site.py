"""A site's `site.toml`: its name, its data and its policy. No job can change it."""

from typing import Annotated, Literal

from pydantic import Field

from flrsp.config.key_values import Count, Items, KeyValues, Names, Positive, Share
from flrsp.config.reading import Labelling

SiteName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
MAX_SITES = 100
"""Every site opens every upload of a round, so its work grows with their number."""
USUAL_MAX_EPSILON = 8.0
"""The largest that is common in published work on images."""


class _Holder(KeyValues):
    name: SiteName
    """The site's name in the federation: letters, digits, `_`, `.` and `-`."""
    data: str
    """The folder of the site's images."""


class Site(Labelling, _Holder):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where this site trains. `auto` takes a GPU if there is one."""
    approval: Literal["manual", "automatic"] = "manual"
    """`manual` waits for `flrsp approve`. `automatic` takes any job that passes this policy."""
    allow_unsealed: bool = False
    """Also take jobs with `sealed=false`, whose server reads this site's masked updates."""
    min_mask_rate: Share = 0.2
    """Refuse a run with a lower mask rate."""
    min_images: Count | None = None
    """Refuse to send an update made from fewer distinct images, unless it has DP. Unset: a
    floor that depends on the algorithm."""
    max_dp_epsilon: Positive = USUAL_MAX_EPSILON
    """The epsilon that all DP runs together may spend. A run whose own is above this counts as
    having no DP."""
    dp_delta: Annotated[Positive, Field(lt=1)] = 1e-5
    """The delta at which the site reckons every epsilon."""
    dp_budget: Positive | None = None
    """Another limit for all runs together. With it, runs without DP are refused."""
    ledger: str = "dp-ledger.json"
    """The file that records DP spending."""
    plugins: Names = ()
    """The models and defences, as `module:name` or `file.py:name`, that a job may name."""
    trusted_weights: Names = ()
    """Digests of first weights to accept though this site cannot rebuild them."""
    keep_rounds: Annotated[tuple[Count, ...], Items] = ()
    """Rounds whose update and images stay in `kept/`, for `flrsp audit` at this site."""
