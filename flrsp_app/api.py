"""The public Python API, for your own Flower app. See docs/api.md."""

from flrsp.clients.mod import FlrspMod
from flrsp.strategies.drop_in import Flrsp
from flrsp.strategies.tap import Tap

__all__ = ["Flrsp", "FlrspMod", "Tap"]
