"""Recognising a reconstruction, and not inventing a match."""

import numpy as np
import pytest
import torch
from skimage.metrics import structural_similarity

from flrsp.captures.truth import Truth
from flrsp.data.dataset import load
from flrsp.experiments.audit.lineup import LineUp, similarities, spectra
from flrsp.experiments.audit.scoring import LEAK_CHANCE, score, ssim
from flrsp.model.build import describe
from flrsp.model.pixels import denormalise, preprocess
from tests.support.federations import tiny
from tests.support.updates import photos

NOISE = np.random.default_rng(0).normal(size=(3, 32, 32))
CHANGES = {
    "dark": lambda x: x / 16,
    "washed out": lambda x: 0.6 + x / 5,
    "mirrored": lambda x: x[..., ::-1],
    "shifted": lambda x: np.roll(x, (8, -5), (1, 2)),
    "noisy": lambda x: x + x.std() * NOISE / 2,
}


@pytest.fixture(scope="module")
def crops():
    """3,000 to train on, which overlap one another, and then 500 that overlap none of those."""
    return load(tiny(), 32).images


@pytest.mark.parametrize("change", CHANGES)
def test_a_picture_is_recognised_however_it_was_changed(crops, change):
    lineup = LineUp(Truth(crops[0:3000:10], crops[3000:]))
    (match,) = score(CHANGES[change](lineup.truth.originals[7] / 255)[None], lineup).matches
    assert match.chance < LEAK_CHANCE / 100


def test_an_original_with_pixels_from_0_to_16_is_recognised():
    dark = photos(32) // 16
    (match,) = score(dark[:1] / 255 + 0.004 * NOISE, LineUp(Truth(dark[:1], dark[1:]))).matches
    assert match.chance < LEAK_CHANCE


def test_a_stranger_that_shows_the_same_thing_hides_no_leak(crops):
    (match,) = score(crops[:1] / 255, LineUp(Truth(crops[:1], crops[1:1000]))).matches
    assert match.chance < LEAK_CHANCE


def test_similarity_is_the_best_correlation_over_shifts_and_flips():
    one, other = photos(16)[:2, None]
    edges, ours = torch.fft.irfft2(spectra(one)), torch.fft.irfft2(spectra(other))
    by_hand = max(
        (view.roll((down, across), (2, 3)) * ours).sum()
        for view in (edges, edges.flip(3))
        for down in range(16)
        for across in range(16)
    )
    assert similarities(one, spectra(other))[0, 0] == pytest.approx(by_hand.item(), abs=1e-5)


def test_matching_is_one_to_one_among_many_originals(crops):
    truth = Truth(crops[0:3000:10], crops[3000:])
    matches = score(truth.originals[[250, 7, 7]] / 255, LineUp(truth)).matches
    assert len({match.original for match in matches}) == 3
    assert {match.original for match in matches if match.ssim > 0.999} == {7, 250}


@pytest.mark.parametrize(("originals", "strangers"), [(1, 100), (8, 300), (200, 400)])
def test_perfect_pictures_of_other_images_seldom_pass_for_a_leak(crops, originals, strangers):
    """The hardest case for the rule: sharp guesses, among crops that overlap one another."""
    false_alarms = 0
    for seed in range(20):
        generator = np.random.default_rng(seed)
        pool, guesses = generator.permutation(crops[:3000]), generator.choice(crops[3000:], 4)
        lineup = LineUp(Truth(pool[:originals], pool[-strangers:]))
        matches = score(guesses / 255, lineup).matches
        false_alarms += matches[0].chance * len(matches) < LEAK_CHANCE
    assert false_alarms <= 1


def test_ssim_is_the_same_for_uint8_unit_and_denormalised_pixels():
    pair, spec = photos(32)[:2], describe(tiny({"model": "resnet18"}), 2, 32)
    expected = structural_similarity(*(pair / 255), channel_axis=0, data_range=1)
    restored = denormalise(preprocess(torch.tensor(pair), spec), spec).numpy()
    for one, other in (pair, pair / 255, restored, (pair[0], restored[1])):
        assert ssim(one, other) == pytest.approx(expected, abs=1e-5)
