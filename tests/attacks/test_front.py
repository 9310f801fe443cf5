import pytest
import torch

from flrsp.attacks.inversion.april.exact import April
from flrsp.attacks.inversion.front.attack import Front
from flrsp.attacks.inversion.front.cut import cuts
from flrsp.attacks.inversion.front.whitening import Whitening
from flrsp.attacks.target import Observed, Target
from tests.support.federations import DEVICES
from tests.support.updates import capture_of, separable, ssims, strided

CPU = torch.device("cpu")


@pytest.mark.parametrize("device", DEVICES)
def test_depthwise_and_grouped_layers_give_a_masked_image_away(device):
    assert ssims(Front(steps=500, restarts=0), *capture_of(separable), device)[0] > 0.7


def test_it_leaves_wide_nets_to_the_span_attack():
    assert not Front().applies(Target(capture_of(strided)[0], CPU))


def test_no_cut_falls_inside_a_residual_block():
    target = Target(capture_of("resnet10t", side=32)[0], CPU)
    names = {module: name for name, module in target.model.named_modules()}
    found = [names[cut.block] for cut in cuts(target)]
    assert found == ["conv1.0", "conv1.3", "conv1.6", *(f"layer{n}.0" for n in (1, 2, 3, 4))]


def test_whitening_ignores_withheld_entries_and_tones_down_loud_directions():
    torch.manual_seed(0)
    loud, quiet = torch.randn(80, 1) @ torch.randn(1, 120), torch.randn(80, 120)
    gradient, mask = 30 * loud + quiet, (torch.rand(80, 120) < 0.5).float()
    whitening = Whitening(Observed(gradient * mask, mask))
    assert whitening.unexplained(gradient + 99 * (1 - mask)) < 1e-6
    assert whitening.unexplained(30 * loud) > 0.3  # though it has 99.9% of the power


def test_the_first_block_sharpens_aprils_picture():
    case = capture_of("vit_tiny_patch16_224", side=64, mask_rate=0.5)
    rough, sharp = (ssims(April(steps=10, sharpening_steps=n), *case)[0] for n in (0, 200))
    assert sharp > max(0.6, rough + 0.2)
