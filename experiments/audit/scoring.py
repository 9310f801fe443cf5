"""Comparing reconstructions with the originals, and with images that were not in the update."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from skimage.metrics import structural_similarity

from flrsp.experiments.audit.lineup import LineUp, similarities, unit

LEAK_CHANCE = 0.01
"""An update leaks if chance gives so good a match, among all its reconstructions, less often."""
DOUBT_CHANCE = 0.03
"""Up to here it is too near to call."""
SHORTLIST = 8
"""Of the strangers that the line-up ranks highest, so many get an SSIM."""


@dataclass(frozen=True)
class Match:
    guess: int
    original: int
    ssim: float
    psnr: float
    best_stranger_ssim: float
    similarity: float
    best_stranger_similarity: float
    chance: float
    """That this reconstruction is as like one of the originals by accident."""


@dataclass(frozen=True)
class Score:
    matches: list[Match]
    """The least likely by chance first."""
    chance_ssim: float
    """The median of the same matching against as many strangers as there are originals."""
    chance_psnr: float


def ssim(one: np.ndarray, other: np.ndarray) -> float:
    return float(structural_similarity(unit(one), unit(other), channel_axis=0, data_range=1))


def psnr(one: np.ndarray, other: np.ndarray) -> float:
    """In decibels, and at most 100, since JSON has no infinity."""
    return float(-10 * np.log10(max(np.square(unit(one) - unit(other)).mean(), 1e-10)))


def at_side(images: np.ndarray, side: int) -> np.ndarray:
    """The truth of a very large update is stored smaller than its reconstructions."""
    if images.shape[-1] == side:
        return images
    return F.adaptive_avg_pool2d(torch.from_numpy(unit(images)), side).numpy()


def score(guesses: np.ndarray, lineup: LineUp) -> Score:
    """Match reconstructions to originals one to one, by the line-up's similarity."""
    originals, strangers = lineup.truth.originals, lineup.truth.strangers
    guesses = at_side(guesses, originals.shape[-1])
    to_originals = similarities(guesses, lineup.originals)
    to_strangers = similarities(guesses, lineup.strangers)
    matches = []
    for guess, original in _pairs(to_originals):
        picture, similarity = guesses[guess], float(to_originals[guess, original])
        recognition = lineup.recognise(original, similarity, to_strangers[guess])
        likeliest = np.argsort(to_strangers[guess])[-SHORTLIST:]
        match = Match(
            guess,
            original,
            ssim(picture, originals[original]),
            psnr(picture, originals[original]),
            max(ssim(picture, strangers[stranger]) for stranger in likeliest),
            similarity,
            recognition.best_stranger,
            recognition.chance,
        )
        matches.append(match)
    by_chance = [(guesses[g], strangers[s]) for g, s in _pairs(to_strangers[:, : len(originals)])]
    return Score(
        sorted(matches, key=lambda match: (match.chance, -match.similarity)),
        float(np.median([ssim(*pair) for pair in by_chance])),
        float(np.median([psnr(*pair) for pair in by_chance])),
    )


def _pairs(similarity: np.ndarray) -> list[tuple[int, int]]:
    """Cubing favours the clear matches, which a sum would trade for several vague ones."""
    guesses, images = linear_sum_assignment(similarity**3, maximize=True)
    return list(zip(guesses.tolist(), images.tolist(), strict=True))
