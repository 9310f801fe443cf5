"""Comparing reconstructions with the originals, and with images that were not in the update."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from skimage.metrics import structural_similarity
from torch import Tensor

from flrsp.captures.truth import Truth

MARGIN = 0.15
"""By trial, perfect pictures of other images stay below it 19 times in 20."""
CLOSE, OUTNUMBER = 0.6, 100
"""The paper's SSIM for a successful attack, and the odds of 1 in 100 of winning by chance."""
SHORTLIST = 4
"""Of the images that the quick screen ranks highest, so many get the exact SSIM."""


@dataclass(frozen=True)
class Match:
    guess: int
    original: int
    ssim: float
    psnr: float
    best_stranger: float
    """The same reconstruction's highest SSIM with any image that was not in the update."""
    leaks: bool


@dataclass(frozen=True)
class Score:
    matches: list[Match]
    """Best first."""
    chance_ssim: float
    """The median of the same matching against as many strangers as there are originals."""
    chance_psnr: float


def unit(images: np.ndarray) -> np.ndarray:
    """uint8 or [0, 1] pixels as float32 in [0, 1]."""
    scale = 255 if images.dtype == np.uint8 else 1
    return (images.astype(np.float32) / scale).clip(0, 1)


def ssim(one: np.ndarray, other: np.ndarray) -> float:
    return float(structural_similarity(unit(one), unit(other), channel_axis=0, data_range=1))


def psnr(one: np.ndarray, other: np.ndarray) -> float:
    """In decibels, and at most 100, since JSON has no infinity."""
    return float(-10 * np.log10(max(np.square(unit(one) - unit(other)).mean(), 1e-10)))


def score(guesses: np.ndarray, truth: Truth) -> Score:
    """Match one to one. A reconstruction leaks if it resembles its original more than chance can.

    That is: by `MARGIN` more than any stranger; or, where strangers outnumber originals a hundred
    times, more than any stranger and by at least `CLOSE`. The second test is for plain pictures,
    which some stranger always resembles.
    """
    originals, strangers = truth.originals, truth.strangers
    best = _similarities(guesses, strangers, SHORTLIST).max(1)
    many = len(strangers) >= OUTNUMBER * len(originals)
    matches = []
    for guess, original, value in _match(guesses, originals):
        rival = float(best[guess])
        leaks = value >= rival + MARGIN or (many and value > rival and value >= CLOSE)
        decibels = psnr(guesses[guess], originals[original])
        matches.append(Match(guess, original, value, decibels, rival, leaks))
    chance = _match(guesses, strangers[: len(originals)])
    return Score(
        sorted(matches, key=lambda match: (match.leaks, match.ssim), reverse=True),
        float(np.median([value for _, _, value in chance])),
        float(np.median([psnr(guesses[guess], strangers[other]) for guess, other, _ in chance])),
    )


def _match(guesses: np.ndarray, images: np.ndarray) -> list[tuple[int, int, float]]:
    similarity = _similarities(guesses, images, max(SHORTLIST, len(guesses)))
    pairs = zip(*linear_sum_assignment(similarity, maximize=True), strict=True)
    return [(int(guess), int(image), float(similarity[guess, image])) for guess, image in pairs]


def _similarities(guesses: np.ndarray, images: np.ndarray, shortlist: int) -> np.ndarray:
    """SSIM of each guess with its `shortlist` likeliest images, and -1 with the rest."""
    similarity = np.full((len(guesses), len(images)), -1.0)
    blocks = [_screen(guesses, images[i : i + 128]) for i in range(0, len(images), 128)]
    likeliest = torch.cat(blocks, 1).topk(min(shortlist, len(images))).indices
    for guess, candidates in enumerate(likeliest.tolist()):
        similarity[guess, candidates] = [ssim(guesses[guess], images[i]) for i in candidates]
    return similarity


def _screen(guesses: np.ndarray, images: np.ndarray) -> Tensor:
    """SSIM's formula for all pairs at once, at 32 px or less. It only ranks."""
    side = min(32, images.shape[-1])
    x, y = (F.adaptive_avg_pool2d(torch.from_numpy(unit(a)), side) for a in (guesses, images))
    window = torch.eye(side).unfold(0, 7, 1).mean(2)

    def local(values: Tensor) -> Tensor:
        return window @ values @ window.T

    mean_y = local(y)
    spread_y, rows = local(y * y) - mean_y**2, []
    for one in x:
        mean = local(one)
        light = (2 * mean * mean_y + 1e-4) / (mean**2 + mean_y**2 + 1e-4)
        spread = local(one * one) - mean**2 + spread_y
        structure = (2 * (local(one * y) - mean * mean_y) + 9e-4) / (spread + 9e-4)
        rows.append((light * structure).mean((1, 2, 3)))
    return torch.stack(rows)
