"""The public Python API, for your own Flower app. See docs/api.md."""

from clients.mod import FlrspMod
from strategies.drop_in import Flrsp
from strategies.tap import Tap

__all__ = ["Flrsp", "FlrspMod", "Tap"]
