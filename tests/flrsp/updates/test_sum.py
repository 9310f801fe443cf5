import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flrsp.seeds import stream
from flrsp.updates.device_sum import DeviceSum
from flrsp.updates.sum import Sum
from flrsp.updates.update import CHUNK
from tests.support.federations import DEVICES, share, update_of


def masked_mean(updates, weighting="examples", **options):
    total = Sum(updates[0].size)
    for update in updates:
        total.add(update, update.examples if weighting == "examples" else 1)
    return total.mean(**options)


@pytest.mark.parametrize(
    ("weighting", "expected"), [("uniform", [3, 2, 4, 0]), ("examples", [4, 2, 6, 0])]
)
def test_sums_by_hand(weighting, expected):
    """Shared by both; by one; by both, one value a true zero; by nobody."""
    updates = [update_of([1, 2, 0, 9], [1, 1, 1, 0], 1), update_of([5, 7, 8, 9], [1, 0, 1, 0], 3)]
    assert masked_mean(updates, weighting) == pytest.approx(expected)


@given(
    st.integers(1, 3 * CHUNK),
    st.lists(st.integers(1, 10**6), min_size=1, max_size=6),
    st.floats(0, 0.99),
)
def test_it_equals_the_dense_formula(size, examples, rate):
    generator = np.random.default_rng(size)
    values = generator.normal(size=(len(examples), size)).astype(np.float32)
    masks = generator.random(values.shape) >= rate
    weights = masks * np.array(examples)[:, None]
    expected = (weights * values).sum(0) / np.maximum(weights.sum(0), 1)
    mean = masked_mean(list(map(update_of, values, masks, examples)))
    assert mean.dtype == np.float32
    np.testing.assert_allclose(mean, expected, atol=2e-6)


@pytest.mark.parametrize(("rate", "clients"), [(0.2, 2), (0.5, 3), (0.8, 5)])
def test_the_mean_step_is_the_plain_one_times_one_minus_r_to_the_n(rate, clients):
    gradients = torch.arange(1.0, clients + 1)
    updates = [
        share(gradient.repeat(500_000), rate, stream(0, "mask", client), 1)
        for client, gradient in enumerate(gradients)
    ]
    plain = gradients.mean().item()
    assert masked_mean(updates).mean() == pytest.approx(plain * (1 - rate**clients), rel=0.005)


def test_the_unbiased_rule_takes_the_whole_step_on_average_and_spares_statistics():
    updates = [
        share(torch.full((400_000,), g), 0.8, stream(0, "mask", n), n)
        for g, n in ((1.0, 1), (5.0, 3))
    ]
    step = masked_mean(updates, unbiased=300_000, mask_rate=0.8)
    assert step[:300_000].mean() == pytest.approx((1 + 5 * 3) / 4, rel=0.01)
    np.testing.assert_array_equal(step[300_000:], masked_mean(updates)[300_000:])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("weights", [[1] * 300, [1, 1, 0.3, 1], [0.7, 0.1]])
def test_counts_floats_and_a_device_give_the_same_sum(device, weights):
    generator, size = np.random.default_rng(0), 1003
    values = generator.standard_normal((len(weights), size), np.float32)
    masks = generator.random(values.shape) < np.linspace(0, 1, size)
    totals = Sum(size), DeviceSum(size, torch.device(device))
    for total in totals:
        for own, mask, weight in zip(values, masks, weights, strict=True):
            total.add(update_of(own, mask), weight)
    on_host, on_device = (total.mean() for total in totals)
    shared = np.array(weights)[:, None] * masks
    by_hand = (shared * values).sum(0) / np.maximum(shared.sum(0), 1e-9)
    np.testing.assert_allclose(on_host, by_hand, atol=1e-5)
    np.testing.assert_array_equal(on_host, on_device)


@pytest.mark.parametrize("device", DEVICES)
def test_a_device_gives_the_same_unbiased_sum(device):
    generator, size = np.random.default_rng(0), 1003
    update = update_of(generator.standard_normal(size), generator.random(size) < 0.7)
    totals = Sum(size), DeviceSum(size, torch.device(device))
    for total in totals:
        total.add(update, 0.9)
    np.testing.assert_array_equal(*(total.mean(500, 0.3) for total in totals))
