"""Merging the pictures that were rebuilt from several rounds of one client.

A client trains on the same images again, under fresh masks and with other shifts and flips. Each
round's reconstruction has errors of its own, so their mean is closer than any one.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

NAME = "rounds"
# These were found by trial on a run with another seed than the one in the docs.
FINE, COARSE = 1 / 40, 1 / 16
"""Deviations, as shares of the side. The detail between them is compared."""
SAME_PICTURE = 0.4
"""Reconstructions of one image correlate by about 0.54, and of different ones rarely above 0.33."""


def merged(pictures: Tensor, earlier_rounds: list[Tensor]) -> Tensor:
    """Those of `pictures` that an earlier round also gave, each averaged with its matches."""
    found = []
    for picture in pictures:
        total, weight = picture.clone(), torch.ones_like(picture)
        for earlier in earlier_rounds:
            likeness, moved, overlap = _best_match(picture, earlier)
            if likeness >= SAME_PICTURE:
                total, weight = total + overlap * moved, weight + overlap
        if weight.max() > 1:
            found.append(total / weight)
    return torch.stack(found) if found else pictures[:0]


def _best_match(picture: Tensor, others: Tensor) -> tuple[float, Tensor, Tensor]:
    """At any flip and shift: its likeness, itself laid over `picture`, and where they overlap."""
    others, side = torch.cat([others, others.flip(-1)]), picture.shape[-1]
    products = torch.fft.rfft2(_edges(picture[None])) * torch.fft.rfft2(_edges(others)).conj()
    likeness = torch.fft.irfft2(products.sum(1), (side, side))
    best, *shift = (int(i) for i in torch.unravel_index(likeness.argmax(), likeness.shape))
    down, across = (step if step <= side // 2 else step - side for step in shift)

    def shifted(image: Tensor) -> Tensor:
        return F.pad(image, (across, -across, down, -down))

    return likeness.max().item(), shifted(others[best]), shifted(torch.ones_like(picture))


def _edges(pictures: Tensor) -> Tensor:
    """With strong ones toned down."""
    detail = _blurred(pictures, FINE) - _blurred(pictures, COARSE)
    detail = detail.sign() * detail.abs().sqrt()
    return F.normalize(detail.flatten(1), dim=1).view_as(detail)


def _blurred(pictures: Tensor, share: float) -> Tensor:
    places = torch.arange(side := pictures.shape[-1])
    weights = (-((places[:, None] - places) / (share * side)).square() / 2).softmax(1)
    return weights @ pictures @ weights.T
