"""Writing the server's messages."""

from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict

from flrsp.config.job import Job
from flrsp.messages.instruction import Kind, Order, payload_digest
from flrsp.messages.signing import Signer
from flrsp.sealing.parcel import Parcel
from flrsp.updates import wire


class Packed:
    """A parcel made ready once, for all the clients that get it."""

    def __init__(self, parcel: Parcel | None, signed: bool):
        arrays = parcel.arrays if parcel else {}
        self.record = wire.fill(ArrayRecord(), Array, arrays)
        self.contents = parcel.contents if parcel else None
        self.payload = payload_digest(arrays) if signed else ""


class Instructor:
    def __init__(self, job: Job, signer: Signer | None, timeout: float | None):
        self.job, self.signer, self.timeout = job, signer, timeout

    def pack(self, parcel: Parcel | None) -> Packed:
        return Packed(parcel, signed=self.signer is not None)

    def message(
        self, kind: Kind, node: int, server_round: int, packed: Packed, **details: Any
    ) -> Message:
        """It expires with the round, so that a site that comes back does no stale work."""
        order = Order(
            kind=kind,
            node=node,
            round=server_round,
            contents=packed.contents,
            payload=packed.payload,
            **details,
        )
        config = ConfigRecord({"job": self.job.to_json(), "order": order.to_json()})
        if self.signer:
            config.update(self.signer.signature(config))
        content = RecordDict({"arrays": packed.record, "config": config})
        return Message(content, node, kind, ttl=self.timeout, group_id=str(server_round))
