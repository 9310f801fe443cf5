"""Does a reconstruction pick its original out of a line-up of strangers?

Pictures are compared by their edges, at the best of all shifts and both flips, so brightness,
contrast and position do not matter. The strangers then say how alike a picture can be by chance.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2.functional import gaussian_blur

from flrsp.captures.truth import Truth

# These were chosen on pictures of non-members and on degraded originals, not on any attack's.
SIDE = 32
"""Larger pictures are compared at this size, where a blurred reconstruction still has edges."""
FINE, COARSE, REGION = 0.6, 1.5, 3.0
"""Deviations in pixels: the detail between the first two is compared, each region by its own
contrast."""
FLAT = 0.5
"""Of a picture's mean contrast, added to each region's, so that noise in a flat one stays small."""
TAIL = 30
"""So many of the likeliest strangers tell how quickly chance falls off."""
USUAL_FALL, USUAL_WEIGHT = 0.03, 10
"""What that gives as a rule, and for how many strangers it counts. It matters if they are few."""
SAME_PICTURE, SLACK = 0.5, 0.05
"""A stranger that is so like the original may show the same thing. It is left out if that likeness
explains, within the slack, how like the reconstruction it is. A mere look-alike stays."""
BLOCK = 256


@dataclass(frozen=True)
class Recognition:
    similarity: float
    """From -1 to 1."""
    best_stranger: float
    chance: float
    """That one of the originals is as like this reconstruction by accident."""


def unit(images: np.ndarray) -> np.ndarray:
    """uint8 or [0, 1] pixels as float32 in [0, 1]."""
    scale = 255 if images.dtype == np.uint8 else 1
    return (images.astype(np.float32) / scale).clip(0, 1)


def spectra(images: np.ndarray) -> Tensor:
    """What is compared of each picture, in the form in which all shifts are one product."""
    blocks = (_edges(images[start : start + BLOCK]) for start in range(0, len(images), BLOCK))
    return torch.cat([torch.fft.rfft2(block) for block in blocks])


def _edges(images: np.ndarray) -> Tensor:
    pixels = F.adaptive_avg_pool2d(torch.from_numpy(unit(images)), _side(images))
    pixels = pixels - pixels.mean((2, 3), keepdim=True)
    detail = _blur(pixels, FINE) - _blur(pixels, COARSE)
    contrast = _blur(detail.square().mean(1, keepdim=True), REGION).sqrt()
    detail /= contrast + FLAT * contrast.mean((2, 3), keepdim=True) + 1e-6
    return F.normalize(detail.flatten(1), dim=1).view_as(detail)


def _side(images: np.ndarray) -> int:
    return min(SIDE, images.shape[-1]) // 2 * 2  # even, as the inverse FFT assumes


def _blur(images: Tensor, deviation: float) -> Tensor:
    reach = min(round(2.5 * deviation), images.shape[-1] - 1)
    return gaussian_blur(images, [2 * reach + 1] * 2, [deviation] * 2)


def similarities(pictures: np.ndarray, pool: Tensor) -> np.ndarray:
    """Of each picture with each of the pool's spectra."""
    both_ways = torch.stack([spectra(pictures), spectra(pictures[..., ::-1])], 1).conj()
    rows = [
        torch.cat([_best_shift(picture, block) for block in pool.split(BLOCK)])
        for picture in both_ways
    ]
    return torch.stack(rows).numpy()


def _best_shift(both_ways: Tensor, block: Tensor) -> Tensor:
    return torch.fft.irfft2((both_ways[:, None] * block).sum(2)).amax((0, 2, 3))


class LineUp:
    """One update's originals and strangers, made ready for many reconstructions."""

    def __init__(self, truth: Truth):
        self.truth = truth
        self.originals, self.strangers = spectra(truth.originals), spectra(truth.strangers)

    def recognise(self, original: int, similarity: float, strangers: np.ndarray) -> Recognition:
        """`strangers` are the reconstruction's similarities with all of them."""
        likeness = similarities(self.truth.originals[[original]], self.strangers)[0]
        is_copy = (likeness >= SAME_PICTURE) & (strangers <= similarity * likeness + SLACK)
        others = np.sort(strangers[~is_copy])[::-1]
        if not len(others):
            return Recognition(similarity, float(strangers.max()), chance=1)
        each = _tail_chance(_stretched(np.float64(similarity)), _stretched(others))
        return Recognition(similarity, float(others[0]), min(1.0, each * len(self.originals)))


def _stretched(similarity: np.ndarray | np.float64) -> np.ndarray:
    """Fisher's transform, on whose scale chance falls off about exponentially."""
    return np.arctanh(np.clip(similarity, -0.9999, 0.9999))


def _tail_chance(value: np.ndarray, descending: np.ndarray) -> float:
    """That one more stranger reaches `value`: an exponential tail above the likeliest ones, whose
    uncertain rate is averaged over (a gamma prior, which gives a Lomax tail)."""
    count = min(TAIL, len(descending) // 2)
    threshold = descending[count]
    if value <= threshold:
        return 1.0
    spread = USUAL_WEIGHT * USUAL_FALL + (descending[:count] - threshold).sum()
    beyond = (1 + (value - threshold) / spread) ** -(USUAL_WEIGHT + count)
    return float((count + 1) / (len(descending) + 1) * beyond)
