from functools import partial

import pytest
import timm
import torch
import torch.nn.functional as F
from torch import nn

from flrsp.attacks.inversion.peel.attack import Peel
from flrsp.attacks.inversion.peel.backward import BackwardPass
from flrsp.attacks.inversion.peel.chain import Chain
from flrsp.attacks.inversion.peel.factors import Factoring
from flrsp.attacks.target import Observed, Target
from flrsp.attacks.tools.hooks import feature_maps
from flrsp.attacks.work import Work
from tests.support.federations import DEVICES
from tests.support.updates import capture_of, deep, separable, ssims

CPU = torch.device("cpu")
NO_LIMIT = 1e6


def error(found, true):
    return ((found - true).norm() / true.norm()).item()


@pytest.mark.parametrize("mask_rate", [0, 0.5, 0.8])
def test_a_masked_gradient_alone_gives_the_layers_input(mask_rate):
    torch.manual_seed(0)
    layer, inputs = nn.Conv2d(128, 128, 3, padding=1), (torch.randn(1, 128, 4, 4) - 0.5).relu()
    (gradient,) = torch.autograd.grad(layer(inputs), layer.weight, torch.randn(1, 128, 4, 4))
    mask = (torch.rand_like(gradient) >= mask_rate).float()
    factoring = Factoring(layer, Observed(gradient * mask, mask), inputs.shape)
    found = factoring.from_inputs(torch.rand_like(inputs), iter(range(200))).inputs
    assert error(found * inputs.norm() / found.norm(), inputs) < 0.01


def test_the_replayed_backward_pass_is_pytorchs_through_residual_blocks():
    capture, truth = capture_of("resnet10t", side=64)
    target = Target(capture, CPU)
    for layer in target.network.batchnorms.values():  # untrained branches start at zero
        layer.weight.uniform_(0.5, 1.5)
    links, seen = (replay := BackwardPass(target)).links, {}
    for link in links:
        link.layer.register_forward_hook(lambda m, x, y: seen.update({m: (x[0], y)}))
    image = (torch.tensor(truth.originals) / 255).requires_grad_()
    loss = F.cross_entropy(target.network.logits(image), torch.tensor([3]))
    true = torch.autograd.grad(loss, [seen[link.layer][1] for link in links])
    for link in links:
        link.reads.active = seen[link.layer][0] > 0
    links[-1].feeds.slope = links[-1].slope_at_relu(true[-1])
    earlier = [link.name for link in links].index("layer2.0.conv2")
    assert error(replay.predict(links[earlier]), true[earlier]) < 1e-4


def test_the_chain_reaches_an_early_feature_map_at_its_true_scale():
    capture, truth = capture_of(deep, side=72)
    target = Target(capture, CPU)
    chain = Chain(target)
    assert len(chain.links) == 4
    (true,) = feature_maps(target, [chain.links[-1].layer], torch.tensor(truth.originals))
    assert error(chain.solve(Work(NO_LIMIT)), true) < 0.3


@pytest.mark.parametrize("device", DEVICES)
def test_a_masked_photograph_is_rebuilt(device):
    assert ssims(Peel(steps=200), *capture_of(deep, side=72), device)[0] > 0.55


@pytest.mark.parametrize(
    "case",
    [
        {"model": deep, "labels": (1, 2)},
        {"model": deep, "algorithm": "fedavg", "optimizer": "adamw"},
        {"model": "test_vit", "image_size": 80},
        {"model": separable, "image_size": 16},
    ],
    ids=["a batch", "signs", "a transformer", "no ReLU"],
)
def test_it_leaves_the_budget_to_others_where_it_cannot_work(case):
    assert not Peel().applies(Target(capture_of(**case, side=72)[0], CPU))


@pytest.mark.parametrize("mask_rate", [0, 0.2, 0.5])
def test_more_shared_values_do_not_lead_the_chain_past_what_it_can_solve(mask_rate):
    resnet = partial(timm.create_model, "resnet18", num_classes=10, zero_init_last=False)
    capture, _ = capture_of(resnet, side=224, mask_rate=mask_rate)
    assert Chain(Target(capture, CPU)).links[-1].name == "layer3.0.conv1"
