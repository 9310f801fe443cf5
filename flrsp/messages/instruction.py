"""One message from the server to a client."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from flrsp.config.document import Document
from flrsp.config.job import Job
from flrsp.sealing.parcel import Contents, Parcel
from flrsp.updates import wire

Kind = Literal["query", "train", "evaluate"]


class Order(Document):
    """What to do with a job just now."""

    kind: Kind
    node: int
    """Whom it is for, so that one site cannot pass its own signed order on to another."""
    round: int
    contents: Contents | None = None
    payload: str = ""
    """The digest of the arrays, where the order is signed."""
    total: int = 0
    """In a sealed round, the weight of all the sites that are asked."""
    wants_checkpoint: bool = False


@dataclass(frozen=True)
class Instruction:
    job: Job
    order: Order
    arrays: dict[str, np.ndarray]

    @classmethod
    def read(cls, records: Mapping[str, Any]) -> Self:
        config = records["config"]
        arrays = {name: wire.decode_vector(a, a.dtype) for name, a in records["arrays"].items()}
        job, order = Job.from_json(config["job"], "Job"), Order.from_json(config["order"], "Order")
        return cls(job, order, arrays)

    @property
    def parcel(self) -> Parcel:
        assert self.order.contents is not None, "an order to train or evaluate has a parcel"
        return Parcel(self.order.contents, self.arrays)


def payload_digest(arrays: Mapping[str, np.ndarray]) -> str:
    hasher = hashlib.sha256()
    for name in sorted(arrays):
        hasher.update(repr((name, arrays[name].dtype.name, len(arrays[name]))).encode())
        hasher.update(arrays[name].data)
    return hasher.hexdigest()
