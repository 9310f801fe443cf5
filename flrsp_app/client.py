"""The ClientApp of a simulation. A real site runs its own worker, and never the bundle."""

from flrsp.clients.handlers import client_app
from flrsp.clients.simulated import simulated_node

app = client_app(simulated_node)
