"""Clipping by factors, against one backward pass for each image."""

import pytest
import timm
import torch
import torch.nn.functional as F
from opacus.optimizers import DPOptimizer
from scipy import stats
from torch import nn

from flrsp.clients.training.batches import Batch
from flrsp.clients.training.dp import PrivateGradient, fresh_noise
from flrsp.clients.training.per_image import Factored, PerImage
from flrsp.clients.training.trainer import Trainer
from flrsp.config.privacy import Mechanism
from flrsp.experiments.run.preparation import prepare
from flrsp.model.network import Network
from tests.support.federations import tiny


class Awkward(nn.Module):
    """Weights used twice, outside their layer, by keyword, and not at all."""

    def __init__(self):
        super().__init__()
        self.wide = nn.Conv2d(3, 64, (5, 3), stride=(12, 16), padding=(1, 0), dilation=2)
        self.same = nn.Conv2d(64, 64, 3, padding="same")
        self.mirrored = nn.Conv2d(64, 64, 3, padding=1, padding_mode="reflect")
        self.twice, self.also_bare, self.named, self.unused = (nn.Linear(64, 64) for _ in "1234")
        self.attention = nn.MultiheadAttention(64, 2)
        self.head = nn.Linear(64, 10)

    def forward(self, images):
        tokens = self.mirrored(self.same(self.wide(images))).flatten(2).permute(2, 0, 1)
        tokens = self.twice(self.twice(self.attention(tokens, tokens, tokens)[0]).relu_())
        tokens = self.also_bare(tokens) + self.also_bare.weight[0]
        return self.head(F.linear(weight=self.named.weight, input=tokens).mean(0))


MODELS = {
    "awkward": Awkward,
    "resnet": lambda: timm.create_model("resnet10t", zero_init_last=False),
    "vit": lambda: timm.create_model("test_vit", img_size=32),
    "convnext": lambda: timm.create_model("test_convnext", ls_init_value=0.5),
    "efficientnet": lambda: timm.create_model("test_efficientnet"),
    "windows": lambda: timm.models.SwinTransformer(
        32, embed_dim=48, depths=(2, 2), num_heads=(2, 2), window_size=2
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_norms_and_sums_are_those_of_one_backward_pass_for_each_image(name):
    torch.manual_seed(0)
    model, images, labels = MODELS[name]().eval(), torch.randn(3, 3, 32, 32), torch.arange(3)
    losses = [F.cross_entropy(model(images[[i]]), labels[[i]]) for i in range(3)]
    parameters, factors = dict(model.named_parameters()), torch.tensor([0.5, -2, 1])
    each = [torch.autograd.grad(loss, parameters, materialize_grads=True) for loss in losses]
    found = PerImage(model, images[:1]).gradients(images, labels)
    assert found.keys() == parameters.keys()
    assert any(isinstance(gradients, Factored) for gradients in found.values())
    expected = {key: torch.stack([one[key] for one in each]).flatten(1) for key in found}
    for key, gradients in found.items():
        total = torch.zeros_like(parameters[key])
        gradients.add_to(total, factors)
        torch.testing.assert_close(total.flatten(), factors @ expected[key], atol=1e-4, rtol=1e-3)
    norms = sum(gradients.squared_norms() for gradients in found.values())
    whole = torch.cat(list(expected.values()), 1).double().square().sum(1)
    torch.testing.assert_close(norms.double(), whole, atol=0, rtol=1e-3)


def test_terms_that_cancel_never_give_too_small_a_norm():
    torch.manual_seed(0)
    inputs, outputs = 1e4 * torch.randn(2, 50, 1, 512)
    factors = Factored(
        torch.cat([inputs, inputs + torch.randn(50, 1, 512)], 1), torch.cat([outputs, -outputs], 1)
    )
    exact = (factors.outputs.double().mT @ factors.inputs.double()).square().sum((1, 2))
    assert (factors.squared_norms() >= exact).all()


def private_gradient(images, labels, clip):
    prepared = prepare(tiny({"dp-epsilon": 1, "model": "resnet10t"}))
    network = Network.for_job(prepared.job, prepared.model, torch.device("cpu"))
    trainer = Trainer(network, prepared.job.training)
    PrivateGradient(trainer, Mechanism(0, 0.04, 1), clip, 100)(Batch(images, labels))
    return [parameter.grad.clone() for parameter in network.trained], network


def test_the_clipped_sum_is_that_of_opacus():
    images, labels = torch.rand(4, 3, 32, 32, generator=torch.manual_seed(0)), torch.arange(4)
    ours, network = private_gradient(images, labels, 0.5)
    losses = F.cross_entropy(network.logits(images), labels, reduction="none")
    each = [torch.autograd.grad(loss, network.trained, retain_graph=True) for loss in losses]
    opacus = DPOptimizer(
        torch.optim.SGD(network.trained),
        noise_multiplier=0,
        max_grad_norm=0.5,
        expected_batch_size=4,
    )
    for parameter, *gradients in zip(network.trained, *each, strict=True):
        parameter.grad_sample = torch.stack(gradients)
    opacus.pre_step()
    torch.testing.assert_close(ours, [p.grad for p in network.trained], atol=1e-6, rtol=1e-3)


def test_an_image_whose_gradient_is_not_finite_adds_nothing():
    images, labels = torch.rand(4, 3, 32, 32, generator=torch.manual_seed(0)), torch.arange(4)
    images[0] = torch.nan
    with_it, without = (private_gradient(images[i:], labels[i:], 1)[0] for i in (0, 1))
    torch.testing.assert_close(with_it, without, atol=1e-6, rtol=1e-3)


def test_noise_is_normal_to_its_tails_and_its_pairs_are_independent():
    """The noise cannot be seeded. Each bound fails by chance less than once in a million."""
    noise = fresh_noise(torch.empty(2_000_001)).double()
    assert stats.kstest(noise, "norm").pvalue > 1e-7
    assert 65 < (noise.abs() > 4).sum() < 195  # 127 expected
    cosines, sines = noise[:1_000_000], noise[1_000_001:]
    for power in (1, 2):
        assert abs(stats.pearsonr(cosines**power, sines**power).statistic) < 0.006
