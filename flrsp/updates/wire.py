"""Vectors and updates as the raw arrays of a Flower message.

Flower's `Array` is passed in, so that this package does not depend on Flower.
"""

from collections.abc import Callable, Mapping, MutableMapping
from typing import Any, Protocol, TypeVar

import numpy as np

from flrsp.errors import BadInputError, require_version
from flrsp.updates.update import Update

VERSION = 1
RAW = "raw"
EXAMPLES = "num-examples"
UPDATE, HEADER = "flrsp.update", "flrsp.header"
"""The names of a reply's two records."""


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


def decode_vector(array: RawArray, dtype: type[np.generic] = np.float32) -> np.ndarray:
    if array.stype != RAW or array.dtype != np.dtype(dtype).name:
        raise BadInputError(f"it holds {array.stype} {array.dtype} for raw {np.dtype(dtype)}")
    if len(array.data) % np.dtype(dtype).itemsize:
        raise BadInputError("it has the wrong length: an array is cut off")
    return np.frombuffer(array.data, dtype)


def encode_update(
    update: Update, record: Record, array_type: ArrayType
) -> tuple[Record, dict[str, Any]]:
    """A reply's `UPDATE` record, and the contents of its `HEADER` record."""
    fill(record, array_type, {"values": update.values, "bitmap": update.bitmap})
    return record, {"wire-version": VERSION, "size": update.size, EXAMPLES: update.examples}


def decode_update(records: Mapping[str, Any]) -> Update:
    """The update in a reply's records, as it arrived. Validate it before use."""
    try:
        arrays, header = records[UPDATE], records[HEADER]
        require_version(header["wire-version"], VERSION, "it")
        values, bitmap = decode_vector(arrays["values"]), decode_vector(arrays["bitmap"], np.uint8)
        return Update(values, bitmap, int(header["size"]), int(header[EXAMPLES]))
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise BadInputError(f"it is not an FLRSP update ({error!r})") from error
