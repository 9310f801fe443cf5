import numpy as np
import pytest
import torch
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from hypothesis import given
from hypothesis import strategies as st

from flrsp.clients.reply import update_records as records
from flrsp.errors import BadInputError
from flrsp.seeds import stream
from flrsp.updates import wire
from tests.support.federations import share, update_of


def serialised(content):
    return {key: part.deflate() for key, part in get_all_nested_objects(content).items()}


finite = st.floats(width=32, allow_nan=False, allow_infinity=False)


@given(st.lists(st.tuples(finite, st.booleans()), min_size=1), st.integers(1, 10**6))
def test_an_update_survives_flowers_own_serialisation(pairs, examples):
    sent = update_of(*zip(*pairs, strict=True), examples)
    content = records(sent)
    arrived = inflate_object_from_contents(content.object_id, serialised(content))
    got = wire.decode_update(arrived)
    assert got.values.tobytes() == sent.values.tobytes()
    assert (got.mask().tolist(), got.examples) == (sent.mask().tolist(), examples)


@pytest.mark.parametrize("rate", [0, 0.2, 0.5, 0.8])
def test_an_upload_is_the_shared_part_and_a_bitmap(rate):
    size = 1_000_000
    update = share(torch.randn(size), rate, stream(0, "mask"), 1)
    sent = sum(map(len, serialised(records(update)).values()))
    assert sent <= (1 - rate + 0.035) * 4 * size


def test_another_wire_version_is_refused():
    content = records(update_of([1], [1]))
    content[wire.HEADER]["wire-version"] = 2
    with pytest.raises(BadInputError, match="version 2"):
        wire.decode_update(content)


def test_bits_past_the_end_are_refused():
    content = records(update_of([1, 2], [1, 0]))
    content[wire.UPDATE]["bitmap"].data = np.packbits([0, 0, 1]).tobytes()
    with pytest.raises(BadInputError, match="bitmap"):
        wire.decode_update(content).validate(2)
