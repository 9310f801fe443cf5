"""What the machines of a simulation have to offer."""

from dataclasses import dataclass

import ray
import torch
from ray._common.utils import get_system_memory

USABLE_MEMORY = 0.7
"""The rest is for the server and Ray."""
CLUSTER_CARD_BYTES = 16e9
"""Ray does not tell a card's memory. Few cards in clusters have less."""


@dataclass(frozen=True)
class Machine:
    cores: int
    memory: float
    """Bytes for the workers."""
    gpus: int = 0
    card: float = 0
    """Bytes on each GPU."""


def this_machine() -> Machine:
    """Within a container, its limits. The command line has set PyTorch's threads to them."""
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    card = torch.cuda.get_device_properties(0).total_memory if gpus else 0
    return Machine(torch.get_num_threads(), USABLE_MEMORY * get_system_memory(), gpus, card)


def cluster_machines() -> list[Machine]:
    """The living nodes that take work. Ray has set its own memory aside already."""
    offers = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [
        Machine(int(offer["CPU"]), offer["memory"], int(offer.get("GPU", 0)), CLUSTER_CARD_BYTES)
        for offer in offers
        if offer.get("CPU", 0) >= 1
    ]
