"""What the launcher and its simulation tell each other."""

from typing import Any

from flrsp.config.document import Document

SIZING_KEYS = ("clients", "fraction", "workers", "threads", "device")


class Opening(Document):
    """In the run config, so that Ray and the workers start while the run is being prepared."""

    socket: str
    """Where the launcher sends the path of each run, and gets back its error or an empty text."""
    likely: dict[str, Any]
    """The `SIZING_KEYS` of the first run."""
    ray: str | None
    jobs: int
    """The simulations that share the cluster."""
