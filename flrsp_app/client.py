"""The ClientApps. Which of them runs decides a node's role."""

from flrsp.clients.handlers import client_app
from flrsp.clients.simulated import simulated_node
from flrsp.clients.site_role import site_node

app = client_app(simulated_node)
site_app = client_app(site_node)
