"""The ClientApp of a simulation. A real site runs its own worker, and never the bundle."""

from typing import TYPE_CHECKING

from flwr.app import Context

from flrsp.clients.handlers import client_app
from flrsp.experiments.runtime.dispatch import take_over_dispatch

if TYPE_CHECKING:
    from flrsp.clients.node import Node


def _node(context: Context) -> "Node":
    """It imports late, since Flower loads this module before it starts anything."""
    from flrsp.clients.simulated import simulated_node

    return simulated_node(context)


take_over_dispatch()
app = client_app(_node)
