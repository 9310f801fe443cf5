"""The named arrays of another app's messages, seen as one flat vector."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from flrsp.errors import BadInputError
from flrsp.model.layout import Layout, is_statistic
from flrsp.updates.sum import keep_variances_positive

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
        layout.view(flat, name)[...] = (
            difference(state[name], minus[name]) if minus else state[name]
        )
    return flat


def difference(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Zero where nothing changed, also in an attention mask of `-inf`."""
    with np.errstate(invalid="ignore"):
        return np.where(new == old, 0, new - old)


def moved_state(state: State, layout: Layout, change: np.ndarray) -> State:
    """`state` plus a flat change, in its own types. Integer arrays stay as they are."""
    new = {
        name: np.asarray(state[name] + layout.view(change, name), state[name].dtype)
        for name in layout.shapes
    }
    keep_variances_positive({name: new[name] for name in layout.statistics})
    return state | new
