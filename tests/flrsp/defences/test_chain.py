import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flrsp.clients.reply import update_records
from flrsp.config.defences import DefenceSettings
from flrsp.defences.chain import Chain
from flrsp.errors import BadInputError
from flrsp.model.layout import Layout
from flrsp.seeds import stream
from flrsp.updates import wire
from tests.support.federations import DEVICES, defend

UNMASKED = {"mask-rate": 0}


def normal(size, device="cpu"):
    return torch.from_numpy(stream(size, "values").standard_normal(size, np.float32)).to(device)


@pytest.mark.parametrize("device", DEVICES)
def test_top_k_keeps_the_largest_and_every_statistic(device):
    vector = torch.tensor([1, -9, 0, 3, -4, 0.5, 1e-9], device=device)
    update = defend(vector, UNMASKED | {"top-k": 0.5}, stream(0, "top"), statistics=1)
    assert update.mask().tolist() == [False, True, False, True, True, False, True]
    assert update.values.tolist() == pytest.approx([-9, 3, -4, 1e-9])


def test_top_k_breaks_ties_evenly_and_keeps_its_share():
    mask = defend(torch.ones(10_000), UNMASKED | {"top-k": 0.1}, stream(0, "top")).mask()
    assert mask.sum() == 1000
    assert mask[:5000].sum() == pytest.approx(500, abs=60)


@pytest.mark.parametrize("device", DEVICES)
def test_noise_is_a_multiple_of_the_trained_values_size(device):
    vector = torch.cat([1e-7 * normal(100_000), torch.full((10,), 50.0)]).to(device)
    update = defend(vector, UNMASKED | {"noise": 3}, stream(0, "noise"), statistics=10)
    added = update.values - vector.cpu().numpy()
    assert added[:-10].std() == pytest.approx(3e-7, rel=0.02)
    assert not added[-10:].any()


@pytest.mark.parametrize("bits", [1, 2, 4, 8, 16])
def test_quantised_uploads_really_shrink(bits):
    size = 200_000
    records = update_records(defend(normal(size), {"bits": bits}, stream(0, "bits")))
    sent = sum(len(array.data) for array in records[wire.UPDATE].values())
    scales_and_bitmap = 0.5 / 8 + 1
    assert 8 * sent / size == pytest.approx(bits / 2 + scales_and_bitmap, rel=0.01)


@pytest.mark.parametrize("bits", [1, 2, 5])
def test_rounding_is_right_on_average(bits):
    pattern = torch.tensor([1, -0.3, 0.05, 0])
    update = defend(pattern.repeat(100_000), UNMASKED | {"bits": bits}, stream(0, "bits"))
    np.testing.assert_allclose(update.values.reshape(-1, 4).mean(0), pattern, atol=0.01)
    assert len(np.unique(update.values)) <= 2**bits
    assert bits == 1 or not update.values[3::4].any()


@pytest.mark.parametrize("device", DEVICES)
@given(st.integers(3, 3000), st.integers(1, 16), st.floats(0, 0.99), st.floats(0.01, 1))
def test_any_chain_survives_the_wire_within_one_level(device, size, bits, rate, share):
    vector, settings = normal(size, device), {"bits": bits, "mask-rate": rate, "top-k": share}
    sent = defend(vector, settings, stream(0, "all"), statistics=2)
    got = wire.decode_update(update_records(sent))
    got.validate(size)
    assert got.values.tobytes() == sent.values.tobytes()
    error = np.abs(got.dense() - vector.cpu().numpy() * got.mask())
    assert error.max() <= 1.01 * vector.abs().max().item() * 2 / max(1, 2**bits - 2) + 1e-6
    assert not error[-2:].any()


@pytest.mark.parametrize("settings", [{"bits": 4}, {"top-k": 0.01}, {"noise": 1}])
def test_no_defence_hides_a_nan(settings):
    vector = normal(1000)
    vector[7] = torch.nan
    with pytest.raises(BadInputError, match="NaN"):
        defend(vector, UNMASKED | settings, stream(0, "all")).validate(1000)


@pytest.mark.parametrize(("key", "value"), [("bits", 17), ("bits", 3), ("coded", 2**40)])
def test_codes_that_do_not_fit_their_header_are_refused(key, value):
    records = update_records(defend(normal(1000), {"bits": 4}, stream(0, "bits")))
    records[wire.HEADER][key] = value
    with pytest.raises(BadInputError, match="wrong length"):
        wire.decode_update(records)


def chained(settings, *own):
    layout, chain = Layout({"w": (1000,)}, {}, {}), Chain(DefenceSettings.parse(settings), own)
    return chain.apply(normal(1000), layout, 1, lambda purpose: stream(0, purpose))


def test_adding_a_defence_leaves_the_mask_as_it_was():
    def first_half(draft, generator):
        return draft.keeping(torch.arange(1000) < 500)

    plain = chained({}).mask()
    np.testing.assert_array_equal(chained({"noise": 1, "bits": 2}).mask(), plain)
    np.testing.assert_array_equal(chained({}, first_half).mask(), plain & (np.arange(1000) < 500))


def test_a_defence_that_returns_something_else_is_named():
    with pytest.raises(BadInputError, match="must return the draft"):
        chained({}, lambda draft, generator: draft.values)
