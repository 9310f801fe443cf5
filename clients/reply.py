"""What a client answers with: an update's records, or a refusal."""

from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from flrsp.errors import FlrspError
from flrsp.updates import wire
from flrsp.updates.update import Update


class RefusalError(FlrspError):
    """The one kind of failure whose text a site passes on to the server."""


def update_records(update: Update) -> RecordDict:
    arrays = wire.fill(ArrayRecord(), Array, update.arrays())
    return RecordDict({wire.UPDATE: arrays, wire.HEADER: ConfigRecord(wire.header_of(update))})
