"""The public Python API, for your own Flower app and your own plug-ins. See docs/api.md."""

from flrsp.attacks.base import Candidates, Cost, InversionAttack, MembershipAttack
from flrsp.attacks.target import Target
from flrsp.attacks.work import Work
from flrsp.clients.mod import FlrspMod
from flrsp.defences.draft import Draft
from flrsp.strategies.drop_in import Flrsp
from flrsp.strategies.tap import Tap
from flrsp.strategies.unmask import Unmask

__all__ = [
    "Candidates",
    "Cost",
    "Draft",
    "Flrsp",
    "FlrspMod",
    "InversionAttack",
    "MembershipAttack",
    "Tap",
    "Target",
    "Unmask",
    "Work",
]
