import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flrsp.seeds import stream
from flrsp.updates.update import CHUNK
from tests.support.federations import DEVICES, share

SIZE = 400_000


def mask(rate, client, server_round, device="cpu"):
    generator = stream(0, "mask", client, server_round)
    return share(torch.ones(SIZE, device=device), rate, generator, 1).mask()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("rate", [0, 0.2, 0.5, 0.8, 0.999])
def test_a_coordinate_is_withheld_with_probability_r(rate, device):
    spread = (rate * (1 - rate) / SIZE) ** 0.5
    assert 1 - mask(rate, "0", 1, device).mean() == pytest.approx(rate, abs=4 * spread)


@pytest.mark.parametrize("device", DEVICES)
def test_masks_are_independent_across_clients_rounds_and_coordinates(device):
    masks = [mask(0.5, client, r, device) for client, r in itertools.product("012", (1, 2, 3))]
    masks += [np.roll(masks[0], shift) for shift in (1, 2, 4, 8, CHUNK)]
    correlations = np.corrcoef(masks) - np.eye(len(masks))
    assert np.abs(correlations).max() < 4.5 / SIZE**0.5


@pytest.mark.parametrize("device", DEVICES)
@given(size=st.integers(1, 3 * CHUNK), rate=st.floats(0, 1, exclude_max=True), seed=st.integers(0))
def test_exactly_the_shared_values_leave(device, size, rate, seed):
    vector = torch.arange(1.0, size + 1, device=device)
    update = share(vector, rate, stream(seed, "mask"), 3)
    update.validate(size)
    np.testing.assert_array_equal(update.values, vector.cpu().numpy()[update.mask()])
    np.testing.assert_array_equal(update.dense(), vector.cpu().numpy() * update.mask())
