"""Who a node is and which images it holds. Nothing here imports PyTorch."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from flrsp.data.dataset import Dataset, load
from flrsp.data.partition import partition
from flrsp.plan import Plan


@dataclass(frozen=True)
class Holdings:
    name: str
    train: np.ndarray
    """Indices into the dataset."""


@lru_cache(maxsize=1)
def open_dataset(plan: Plan) -> Dataset:
    return load(plan.settings, plan.model.image_size)


@lru_cache(maxsize=1)
def _partitions(plan: Plan) -> list[np.ndarray]:
    return partition(open_dataset(plan), plan.settings)


def simulated(plan: Plan, node_config: Mapping[str, Any]) -> Holdings:
    number = int(node_config["partition-id"])
    return Holdings(str(number), _partitions(plan)[number])
