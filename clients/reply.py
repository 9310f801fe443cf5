"""An update as the records of a Flower reply."""

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from flrsp.messages import sealed_reply
from flrsp.sealing.envelope import Envelope
from flrsp.sealing.parcel import Base
from flrsp.updates import wire
from flrsp.updates.update import Update


def update_records(update: Update) -> RecordDict:
    arrays = wire.fill(ArrayRecord(), Array, update.arrays())
    return RecordDict({wire.UPDATE: arrays, wire.HEADER: ConfigRecord(wire.header_of(update))})


def sealed_records(
    words: np.ndarray, envelope: Envelope, checkpoint: tuple[Base, np.ndarray] | None
) -> RecordDict:
    arrays = {sealed_reply.WORDS: words}
    header = ConfigRecord({sealed_reply.ENVELOPE: envelope.model_dump_json()})
    if checkpoint:
        base, arrays[sealed_reply.CHECKPOINT] = checkpoint
        header[sealed_reply.CHECKPOINT] = base.to_json()
    record = wire.fill(ArrayRecord(), Array, arrays)
    return RecordDict({sealed_reply.RECORD: record, sealed_reply.HEADER: header})
