"""An update as the records of a Flower reply."""

from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from flrsp.updates import wire
from flrsp.updates.update import Update


def update_records(update: Update) -> RecordDict:
    arrays, header = wire.encode_update(update, ArrayRecord(), Array)
    return RecordDict({wire.UPDATE: arrays, wire.HEADER: ConfigRecord(header)})
