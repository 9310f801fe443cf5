from dataclasses import replace

import numpy as np
import pytest
import torch

from flrsp.attacks.inversion.april.exact import April
from flrsp.attacks.inversion.april.published import PublishedApril
from flrsp.attacks.inversion.matching import GradientMatching
from flrsp.attacks.inversion.span.alignment import likeliest_shift
from flrsp.attacks.inversion.span.attack import Span
from flrsp.attacks.inversion.span.layers import choose_layers
from flrsp.attacks.inversion.span.row_fit import RowFit
from flrsp.attacks.target import Observed, Target
from flrsp.attacks.tools.hooks import client_batchnorm, patches
from flrsp.attacks.tools.labels import recover_labels
from flrsp.model.pixels import preprocess
from tests.support.federations import DEVICES
from tests.support.updates import capture_of, convnet, ssims, strided

CPU = torch.device("cpu")
VIT = {"model": "vit_tiny_patch16_224", "side": 16, "image_size": 64}


@pytest.mark.parametrize("device", DEVICES)
def test_april_is_exact_until_masked_and_recovers_when_it_uses_the_mask(device):
    assert ssims(April(False), *capture_of(**VIT, mask_rate=0), device)[0] > 0.99
    masked = capture_of(**VIT, mask_rate=0.5)
    assert ssims(April(False), *masked, device)[0] < 0.6
    assert ssims(April(True), *masked, device)[0] > 0.85


def test_mask_aware_april_rebuilds_an_image_at_the_models_own_resolution():
    case = capture_of("vit_tiny_patch16_224", side=64, mask_rate=0.2)
    assert ssims(April(sharpening_steps=0), *case)[0] > max(
        0.5, ssims(April(False), *case)[0] + 0.15
    )


def test_published_april_needs_its_model_variant():
    assert ssims(PublishedApril(), *capture_of(**VIT, mask_rate=0, first_block="bare"))[0] > 0.9
    assert ssims(PublishedApril(), *capture_of(**VIT, mask_rate=0))[0] < 0.3


def test_a_frozen_position_embedding_stops_april_but_not_the_span_attack():
    capture, truth = capture_of(**VIT, mask_rate=0, frozen="pos_embed")
    assert not April().applies(Target(capture, CPU))
    assert ssims(Span(restarts=0), capture, truth)[0] > 0.7


@pytest.mark.parametrize("device", DEVICES)
def test_the_span_attack_gains_from_the_mask(device):
    case = capture_of(strided, mask_rate=0.8)
    aware, blind = (min(ssims(Span(a, restarts=0), *case, device)) for a in (True, False))
    assert aware > max(0.6, blind + 0.1)


def test_the_span_attack_rebuilds_a_batch_in_train_mode():
    assert min(ssims(Span(restarts=1), *capture_of(strided, (3, 4), side=32))) > 0.4


def test_tiny_fedavg_changes_are_not_taken_for_withheld_values():
    capture, truth = capture_of(strided, algorithm="fedavg", optimizer="sgd", lr=0.01)
    tiny = capture.update.values * (1e-7 / np.abs(capture.update.values).max())
    capture = replace(capture, update=replace(capture.update, values=tiny))
    assert (capture.update.values == 0).any()
    assert Target(capture, CPU).mask.sum() == len(capture.update.values)
    assert ssims(Span(restarts=0), capture, truth)[0] > 0.5


def test_an_untrained_resnet_is_attacked_through_the_layers_that_carry_signal():
    target = Target(capture_of("resnet10t", side=32)[0], CPU)
    names = choose_layers(target)[1]
    assert names
    assert not target.shares("layer1.0.conv1.weight")
    assert all(target.gradient(f"{name}.weight").values.any() for name in names)


@pytest.mark.parametrize("device", DEVICES)
def test_gradient_matching_rebuilds_an_undefended_image(device):
    case = capture_of(convnet, mask_rate=0)
    assert ssims(GradientMatching(steps=500), *case, device)[0] > 0.6


@pytest.mark.parametrize("algorithm", ["fedsgd", "fedavg"])
def test_label_counts_are_estimated_for_more_images_than_classes(algorithm):
    labels = [0] * 12 + [4] * 8 + [7] * 4
    capture, _ = capture_of(convnet, labels, algorithm=algorithm, optimizer="sgd")
    counts = recover_labels(Target(capture, CPU), 24).bincount(minlength=10)
    assert counts.sum() == 24
    assert (counts - torch.tensor(labels).bincount(minlength=10)).abs().sum() <= 8


@pytest.mark.parametrize("label", range(10))
def test_one_label_is_recovered_whether_or_not_its_bias_was_shared(label):
    assert recover_labels(Target(capture_of(convnet, (label,))[0], CPU), 1).tolist() == [label]


def test_candidates_are_normalised_as_in_training_mode():
    target = Target(capture_of(strided, (1, 2))[0], CPU)
    images = torch.rand(2, 3, 3, 16, 16)
    with client_batchnorm(target, batches=2):
        got = target.network.logits(images.flatten(0, 1))
    expected = [target.model.train()(preprocess(batch, target.network.spec)) for batch in images]
    torch.testing.assert_close(got, torch.cat(expected), atol=1e-4, rtol=1e-3)


def test_patches_are_those_of_pytorchs_unfold():
    layer, inputs = torch.nn.Conv2d(2, 4, (3, 2), (2, 1), (1, 0)), torch.rand(2, 2, 7, 5)
    expected = torch.nn.functional.unfold(inputs, (3, 2), padding=(1, 0), stride=(2, 1))
    torch.testing.assert_close(patches(layer, inputs), expected.mT.flatten(0, 1))


def test_only_the_true_inputs_explain_masked_rows():
    torch.manual_seed(0)
    inputs, mask = torch.randn(2, 6, 80), (torch.rand(20, 80) < 0.5).float()
    fit = RowFit(Observed(torch.randn(20, 6) @ inputs[0] * mask, mask), iterations=12, ridge=0)
    true, wrong = fit(inputs).exp().tolist()
    assert true < 1e-4
    assert wrong == pytest.approx(1 - 6 / 40, abs=0.06)


def test_a_picture_found_in_the_wrong_place_is_moved_back():
    capture, truth = capture_of(strided, side=48, mask_rate=0.2)
    image = torch.tensor(truth.originals) / 255
    moved = likeliest_shift(Target(capture, CPU), "7", image.roll((8, -16), (2, 3)), True)
    assert moved.equal(image)
    assert ssims(Span(steps=150, restarts=1), capture, truth)[0] > 0.4


@pytest.mark.parametrize(("optimizer", "levelled"), [("adamw", True), ("sgd", False)])
def test_a_change_by_adam_is_told_from_one_by_sgd(optimizer, levelled):
    capture, _ = capture_of(
        strided, range(8), algorithm="fedavg", optimizer=optimizer, batch_size=2
    )
    assert Target(capture, CPU).is_levelled("7.weight") == levelled


def test_rows_that_adam_has_levelled_are_still_explained_by_the_true_inputs():
    torch.manual_seed(0)
    inputs = torch.randn(1, 20, 200) * torch.randn(200).exp().clamp(min=0.7)
    rows = torch.randn(30, 20) @ inputs[0]
    levelled = Observed(rows / rows.square().mean(0).sqrt(), torch.ones_like(rows))
    plain, undone = (RowFit(levelled, 4, 0, known)(inputs).exp() for known in (False, True))
    assert undone < plain / 3
