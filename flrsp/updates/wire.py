"""Vectors and updates as the arrays of a Flower message.

Flower's `Array` is passed in, so that this package does not depend on Flower.
"""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from flrsp.errors import BadInputError, require_version
from flrsp.updates.codes import Codes
from flrsp.updates.update import Update

VERSION = 1
RAW = "raw"
EXAMPLES = "num-examples"
UPDATE, HEADER = "flrsp.update", "flrsp.header"
"""The names of a reply's two records."""
MASK_RATE, REPLACES = "mask-rate", "replaces"
"""What `FlrspMod` adds to a header: its rate, and the name of the record that it took out."""
DTYPES = {"values": "float32", "bitmap": "uint8", "planes": "uint8", "scales": "float32"}
"""An update's arrays, in order. The last two are there only if it was quantised."""
MALFORMED = (KeyError, TypeError, ValueError, AttributeError, OverflowError)
"""What reading a record raises when it holds something else."""


class RawArray(Protocol):
    dtype: str
    stype: str
    data: Any


Record = TypeVar("Record", bound=MutableMapping[str, Any])
ArrayType = Callable[[str, tuple[int, ...], str, bytes], RawArray]


def fill(record: Record, array_type: ArrayType, vectors: Mapping[str, np.ndarray]) -> Record:
    """Put vectors in a record without copying them. They must not change while in flight."""
    for name, vector in vectors.items():
        record[name] = array_type(str(vector.dtype), vector.shape, RAW, b"")
        # Flower reads `data` through the buffer protocol, and Ray moves a NumPy buffer through
        # shared memory, where it would copy `bytes` several times.
        record[name].data = vector.view(np.uint8)
    return record


def decode_vector(array: RawArray, dtype: str = "float32") -> np.ndarray:
    if array.stype != RAW or array.dtype != dtype or dtype not in ("float32", "uint32", "uint8"):
        raise BadInputError(f"it holds {array.stype} {array.dtype} for raw {dtype}")
    if len(array.data) % np.dtype(dtype).itemsize:
        raise BadInputError("it has the wrong length: an array is cut off")
    return np.frombuffer(array.data, dtype)


def header_of(update: Update) -> dict[str, Any]:
    """The numbers that go with `update.arrays()`."""
    header = {"wire-version": VERSION, "size": update.size, EXAMPLES: update.examples}
    if update.codes:
        header |= {"bits": update.codes.bits, "coded": update.codes.count}
    return header


def update_from(arrays: Sequence[np.ndarray], header: Mapping[str, Any]) -> Update:
    """An update from its arrays in order and its header. Validate it before use."""
    try:
        require_version(header["wire-version"], VERSION, "it")
        values, bitmap, *coded = arrays
        codes = None
        if coded:
            planes, scales = coded
            codes = Codes(planes, scales, int(header["bits"]), int(header["coded"]))
            values = np.concatenate([codes.values(), values])
        return Update(values, bitmap, int(header["size"]), int(header[EXAMPLES]), codes)
    except MALFORMED as error:
        raise BadInputError(f"it is not an FLRSP update ({error!r})") from error


def decode_update(records: Mapping[str, Any]) -> Update:
    """The update in a reply's records, as it arrived. Validate it before use."""
    try:
        record, header = records[UPDATE], records[HEADER]
        arrays = [decode_vector(record[name], DTYPES[name]) for name in DTYPES if name in record]
    except MALFORMED as error:
        raise BadInputError(f"it is not an FLRSP update ({error!r})") from error
    return update_from(arrays, header)
