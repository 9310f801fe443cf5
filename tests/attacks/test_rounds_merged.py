import torch
import torch.nn.functional as F

from flrsp.attacks.inversion.rounds import merged
from tests.support.updates import photos

PICTURES = torch.tensor(photos(32)) / 255


def noisy(pictures):
    return pictures + 0.08 * torch.randn_like(pictures)


def test_shifted_and_mirrored_reconstructions_average_their_errors_out():
    torch.manual_seed(0)
    shifted = F.pad(PICTURES[:3], (3, -3, -2, 2))
    earlier = [noisy(shifted), noisy(PICTURES[:3].flip(0, 3)), noisy(shifted.flip(3))]
    own = noisy(PICTURES[:1])
    assert (merged(own, earlier) - PICTURES[:1]).std() < 0.6 * (own - PICTURES[:1]).std()


def test_other_pictures_are_not_merged_in():
    torch.manual_seed(0)
    assert not len(merged(noisy(PICTURES[:2]), [noisy(PICTURES[2:])]))
