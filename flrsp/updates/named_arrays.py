"""The named arrays of another app's messages, seen as one flat vector."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from flrsp.errors import BadInputError
from flrsp.model.layout import Layout, is_statistic

State = dict[str, np.ndarray]


class Decodable(Protocol):
    def numpy(self) -> np.ndarray: ...


def state_of(records: Mapping[str, Mapping[str, Decodable]]) -> State:
    """The arrays of a message's only ArrayRecord."""
    if len(records) != 1:
        raise BadInputError(f"FLRSP needs exactly one ArrayRecord in a message, not {len(records)}")
    (record,) = records.values()
    return {name: array.numpy() for name, array in record.items()}


def layout_of(state: State) -> Layout:
    """Every floating-point array, by name, so that both sides agree on the order."""
    shapes = {name: state[name].shape for name in sorted(state) if state[name].dtype.kind == "f"}
    statistics = {name: shape for name, shape in shapes.items() if is_statistic(name)}
    return Layout({n: s for n, s in shapes.items() if n not in statistics}, statistics, {})


def flatten(layout: Layout, state: State, minus: State | None = None) -> np.ndarray:
    """As float32. A difference is taken first, in the arrays' own precision."""
    flat = np.empty(layout.size, np.float32)
    for name, shape in layout.shapes.items():
        if name not in state or state[name].shape != shape:
            raise BadInputError(f"its array {name} is missing, or not of the shape {shape} sent")
        layout.view(flat, name)[...] = state[name] - minus[name] if minus else state[name]
    return flat
