"""Sealing and opening, against sums by hand and against a server that cheats."""

import secrets
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flrsp.config.defences import DefenceSettings
from flrsp.config.job import Job
from flrsp.config.site import MAX_SITES
from flrsp.defences.chain import Chain
from flrsp.errors import BadInputError, RefusalError, SealError
from flrsp.experiments.audit.sealed import looks_uniform
from flrsp.model.build import describe
from flrsp.model.layout import Layout
from flrsp.sealing import seal as seal_module
from flrsp.sealing.fixed_point import word_count
from flrsp.sealing.opening import open_sum
from flrsp.sealing.parcel import SealedSum
from flrsp.sealing.seal import Unsealed, seal
from flrsp.sealing.secret import Secret, key_stream
from flrsp.seeds import stream, stream_seed
from flrsp.storage.tensor_files import digest
from flrsp.updates.sum import Sum
from flrsp.updates.update import CHUNK
from tests.support.federations import tiny

SECRET = Secret(bytes(range(32)))


class Round:
    """Round 1 of a model with one trained tensor, one statistic and one fixed tensor."""

    def __init__(self, size=1000, changes=None, number=1):
        settings = tiny({"sealed": True, "lr": 0.5, "schedule": "constant"} | (changes or {}))
        self.job = Job.of(settings, describe(settings, 2, 32), ("a", "b"))
        self.layout = Layout({"w": (size,)}, {"running_mean": (5,)}, {"fixed": (2,)})
        self.weights = stream(size, "weights").normal(0, 0.3, self.layout.size).astype(np.float32)
        self.number, self.size = number, self.layout.shared_size

    def made(self, site, examples=1, scale=0.01, vector=None):
        if vector is None:
            vector = scale * stream(site, "values").standard_normal(self.size, np.float32)
        chain = Chain(self.job.training)
        update = chain.apply(torch.tensor(vector), self.layout, examples, partial(stream, site))
        return Unsealed(str(site), self.number, update, {}, stream_seed(site, "mask"), "nonce")

    def seal(self, made, total):
        return seal(made, total, self.weights, self.layout, self.job, SECRET)

    def add(self, uploads):
        total = Sum(word_count(self.layout), sealed=True)
        for words, envelope in uploads:
            total.add(envelope.around(words, self.job, self.layout), 1)
        envelopes = tuple(envelope for _, envelope in uploads)
        return SealedSum(round=self.number, after=0, envelopes=envelopes), total.numerator

    def open(self, about, words, secret=SECRET):
        return open_sum(about, words, self.weights, self.layout, self.job, secret)


@given(
    size=st.integers(1, 3 * CHUNK),
    sites=st.lists(st.tuples(st.integers(200, 5000), st.booleans()), min_size=1, max_size=6),
    rate=st.floats(0, 0.95),
    scale=st.sampled_from([1e-7, 1e-3, 0.3]),
    algorithm=st.sampled_from(["fedavg", "fedsgd"]),
    weighting=st.sampled_from(["examples", "uniform"]),
)
def test_opening_gives_the_mean_by_hand(size, sites, rate, scale, algorithm, weighting):
    one = Round(size, {"mask-rate": rate, "algorithm": algorithm, "weighting": weighting})
    weights = [examples if weighting == "examples" else 1 for examples, _ in sites]
    stayed = [site for site, (_, drops_out) in enumerate(sites) if not drops_out or site == 0]
    made = {site: one.made(site, sites[site][0], scale) for site in stayed}
    got = one.open(*one.add([one.seal(each, sum(weights)) for each in made.values()]))
    total = sum(weights[site] * each.update.dense().astype(float) for site, each in made.items())
    step = total / sum(weights[site] * each.update.mask() for site, each in made.items()).clip(1)
    step[:size] *= -0.5 if algorithm == "fedsgd" else 1
    np.testing.assert_allclose(got[: one.size], one.weights[: one.size] + step, rtol=0, atol=1e-6)
    np.testing.assert_array_equal(got[one.size :], one.weights[one.size :])


def test_the_most_sites_at_the_ends_of_the_range_do_not_overflow():
    one = Round(4, {"mask-rate": 0})
    vector = np.array([4, -4, 1e-7, 0, 3e7, -3e7, 1e-6, -1e-6, 0], np.float32)
    uploads = [one.seal(one.made(site, vector=vector), MAX_SITES) for site in range(MAX_SITES)]
    got = one.open(*one.add(uploads))[: one.size]
    np.testing.assert_allclose(got, one.weights[: one.size] + vector, rtol=2e-6, atol=3e-7)


@pytest.mark.parametrize(("place", "value"), [(0, 4.1), (0, np.nan), (-1, 1e9), (-1, -np.inf)])
def test_a_value_that_does_not_fit_is_refused_and_never_clipped(place, value):
    one = Round(4, {"mask-rate": 0})
    vector = np.zeros(one.size, np.float32)
    vector[place] = value
    with pytest.raises(RefusalError, match="cannot be sealed"):
        one.seal(one.made(0, vector=vector), 1)


@given(st.lists(st.tuples(*[st.integers(1, 2)] * 6), min_size=2, max_size=10))
def test_no_key_stream_is_used_for_two_different_uploads(cases):
    """Each draw changes one input: round, site, run, values, the total weight, or the weights."""
    streams = {}

    def noting(key, count, dtype):
        streams[case] = key
        return key_stream(key, count, dtype)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(seal_module, "key_stream", noting)
        for case in cases:
            number, site, run, scale, total, shift = case
            one = Round(50, number=number)
            one.job, one.weights = one.job.model_copy(update={"run": str(run)}), one.weights + shift
            one.seal(one.made(site, scale=scale / 100), total)
    assert len(set(streams.values())) == len(streams)


def test_the_same_input_gives_the_same_bytes_and_a_fresh_nonce_others():
    one = Round(20_000)
    made = one.made(0)
    first, again = one.seal(made, 3), one.seal(made, 3)
    assert (first[0].tobytes(), first[1]) == (again[0].tobytes(), again[1])
    fresh = [one.seal(replace(made, nonce=secrets.token_hex()), 3)[0] for _ in range(3)]
    assert all(looks_uniform(a - b) for a, b in combinations(fresh, 2))


def test_zeros_look_uniform_when_sealed_and_plain_values_do_not():
    one = Round(20_000)
    assert looks_uniform(one.seal(one.made(0, scale=0), 1)[0])
    assert not looks_uniform(one.made(0).update.values.view(np.uint32))
    assert not looks_uniform(np.arange(20_000, dtype=np.uint32) * np.uint32(2654435761))


@given(st.integers(0, 1009), st.sampled_from([1, 2**8, 2**31, 2**32 - 1]))
def test_any_offset_is_caught(place, offset):
    one = Round()
    about, words = one.add([one.seal(one.made(site), 2) for site in range(2)])
    words[place : place + 1] += np.uint32(offset)
    with pytest.raises(SealError, match="not that of the sites' uploads"):
        one.open(about, words)


def test_each_other_way_to_cheat_is_caught():
    one, earlier, elsewhere = Round(changes={"quorum": 2}, number=2), Round(), Round(number=2)
    elsewhere.job, elsewhere.weights = one.job, one.weights + 1
    honest = [one.seal(one.made(site), 3) for site in range(3)]
    words, envelope = honest[1]
    cheats = {
        "below the quorum": honest[:1],
        "counts a site twice": [honest[0], honest[0]],
        "from another round": [honest[0], earlier.seal(earlier.made(1), 3)],
        "upload of 1 was altered": [
            honest[0],
            (words, envelope.model_copy(update={"examples": 2})),
        ],
        "upload of 7 was altered": [honest[0], (words, envelope.model_copy(update={"site": "7"}))],
        "other weights": [honest[0], elsewhere.seal(elsewhere.made(1), 3)],
        "scaled differently": [honest[0], one.seal(one.made(1), 300)],
    }
    for cause, uploads in cheats.items():
        with pytest.raises(SealError, match=cause):
            one.open(*one.add(uploads))
    with pytest.raises(SealError, match="not that of the sites' uploads"):
        one.open(one.add(honest)[0], one.add(honest[:2])[1])
    with pytest.raises(SealError, match="secret"):
        one.open(*one.add(honest), Secret.new())


def test_a_mask_that_depends_on_the_values_cannot_be_sealed():
    one = Round()
    top = Chain(DefenceSettings.parse({"top-k": 0.5}))
    update = top.apply(torch.rand(one.size), one.layout, 1, partial(stream, 0))
    with pytest.raises(RefusalError, match="sealed=false"):
        one.seal(replace(one.made(0), update=update), 1)


def test_stored_sums_keep_opening():
    """If this digest changes, so has a key or the encoding, and stored runs no longer open."""
    one = Round(100)
    one.weights = np.ones_like(one.weights)
    words, envelope = one.seal(one.made(0, vector=np.arange(105, dtype=np.float32) / 128), 1)
    assert (
        digest(words, np.frombuffer(envelope.model_dump_json().encode(), np.uint8))[:16]
        == "028df2622aa5e6d7"
    )


@pytest.mark.parametrize(
    "change", [str.upper, lambda t: t[:-9], lambda t: t.replace("00", "01", 1)]
)
def test_a_secret_survives_an_editor_and_a_damaged_one_is_refused(tmp_path, change):
    file = tmp_path / "secret.key"
    SECRET.write(file)
    text = file.read_text()
    assert file.stat().st_mode & 0o077 == 0
    file.write_bytes(f"\ufeff  {text.strip()} \r\n\r\n".encode())
    assert Secret.read(file) == SECRET
    assert bytes(range(32)).hex() not in repr(SECRET)
    file.write_text(change(text))
    with pytest.raises(BadInputError, match="Copy it again"):
        Secret.read(file)
