"""Who a node is and which images it holds. Nothing here imports PyTorch."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from flrsp.config.plan import Plan
from flrsp.config.site import Site
from flrsp.data.dataset import Dataset, load
from flrsp.data.partition import partition
from flrsp.errors import BadInputError


@dataclass(frozen=True)
class Holdings:
    name: str
    dataset: Dataset
    train: np.ndarray
    """Indices into the dataset."""
    site: Site | None = None
    """None for a simulated client."""


def in_simulation() -> bool:
    """Only a Ray worker is simulated. A SuperNode is a real site whatever its config says."""
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def holdings_of(plan: Plan, node_config: Mapping[str, Any]) -> Holdings:
    if "partition-id" in node_config and in_simulation():
        return simulated(plan, int(node_config["partition-id"]))
    return at_site(plan, Site.parse(node_config))


@lru_cache(maxsize=1)
def _dealt(plan: Plan) -> tuple[Dataset, list[np.ndarray]]:
    dataset = load(plan.settings, plan.model.image_size)
    return dataset, partition(dataset, plan.settings)


def simulated(plan: Plan, number: int) -> Holdings:
    if plan.settings.on_sites:
        raise BadInputError("dataset=sites needs real sites; this is a simulation.")
    dataset, shares = _dealt(plan)
    return Holdings(str(number), dataset, shares[number])


def at_site(plan: Plan, site: Site) -> Holdings:
    """The site's own folder, never one that the server names, without repeated images."""
    if not Path(site.data).is_absolute():
        raise BadInputError(f"data={site.data} must be an absolute path in a node config.")
    own = {"dataset": site.data, "classes": plan.classes, "max-test": "", "test-data": ""}
    dataset = load(plan.settings.but(own), plan.model.image_size)
    return Holdings(site.name, dataset, dataset.distinct(dataset.train), site)
