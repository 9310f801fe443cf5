"""What every attack must do, the examples' included. The registry supplies new ones."""

import copy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from flrsp.attacks.base import Candidates, InversionAttack, MembershipAttack
from flrsp.attacks.membership.inner_product import InnerProduct
from flrsp.attacks.registry import ATTACKS, ON_REQUEST, choose_attacks
from flrsp.attacks.target import Target
from flrsp.attacks.work import Work
from flrsp.experiments.audit.lineup import LineUp
from flrsp.experiments.audit.scoring import LEAK_CHANCE, score
from tests.support.federations import DEVICES
from tests.support.processes import PLUGINS
from tests.support.updates import capture_of, convnet, deep, photos, separable, strided

EVERY = [*ATTACKS, *ON_REQUEST, *choose_attacks([f"{PLUGINS}/leakage.py:DeepLeakage"])]
INVERSIONS = [attack for attack in EVERY if isinstance(attack, InversionAttack)]
MEMBERSHIPS = [attack for attack in EVERY if isinstance(attack, MembershipAttack)]
MOST_STEPS = 500
NO_LIMIT = 1e6
"""Of work, so that the attack's own steps decide."""


def named(attack):
    return f"{attack.name}-{attack.mask_aware}"


@cache
def easy_cases():
    """One undefended image on each kind of model, the quickest to attack first."""
    vit = {"model": "vit_tiny_patch16_224", "image_size": 64}
    nets = ({"model": deep, "side": 72}, {"model": separable})
    cases = ({"model": convnet}, vit, vit | {"first_block": "bare"}, *nets)
    return [capture_of(**case, mask_rate=0) for case in cases]


def rebuilds_an_easy_image(attack):
    attack = copy.copy(attack)
    vars(attack).update(steps=min(getattr(attack, "steps", 0), MOST_STEPS), restarts=0)
    for capture, truth in easy_cases():
        target = Target(capture, torch.device("cpu"))
        if attack.applies(target):
            (match,) = score(
                attack.reconstruct(target, Work(NO_LIMIT)).numpy(), LineUp(truth)
            ).matches
            if match.chance < LEAK_CHANCE and match.ssim > 0.5:
                return True
    return False


@pytest.mark.parametrize("attack", INVERSIONS, ids=named)
def test_every_inversion_attack_rebuilds_an_undefended_image(attack):
    assert rebuilds_an_easy_image(attack)


def test_a_grey_image_fails_that_contract():
    class Grey(InversionAttack):
        def reconstruct(self, target, work):
            return torch.full((1, *target.shape), 0.5)

    assert not rebuilds_an_easy_image(Grey())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("algorithm", ["fedsgd", "fedavg"])
@pytest.mark.parametrize("attack", [a for a in INVERSIONS if a in ATTACKS], ids=named)
def test_every_inversion_attack_returns_images_and_changes_nothing(attack, algorithm, device):
    """On a ViT, whose attention is fused, in train-mode BatchNorm, and on other kinds of net."""
    applied = 0
    several = {"labels": (1, 2), "side": 32, "local_epochs": 2}
    one = {"model": deep, "side": 72, "optimizer": "sgd"}
    for case in (*({"model": m} | several for m in ("test_vit", strided, separable)), one):
        capture, _ = capture_of(**case, algorithm=algorithm)
        target = Target(capture, torch.device(device))
        before = {name: tensor.clone() for name, tensor in target.model.state_dict().items()}
        if attack.applies(target):
            assert attack.cost(target).share > 0
            images = attack.reconstruct(target, Work(0.05))
            assert images.shape[1:] == (3, case["side"], case["side"])
            assert 1 <= len(images) <= 2
            assert 0 <= images.min() <= images.max() <= 1
            torch.testing.assert_close(target.model.state_dict(), before, rtol=0, atol=0)
            applied += 1
    assert applied


@pytest.mark.parametrize("attack", [*ATTACKS, *ON_REQUEST], ids=named)
def test_no_attack_applies_to_an_update_of_zeros(attack):
    capture, _ = easy_cases()[1]
    silent = replace(capture.update, values=np.zeros_like(capture.update.values))
    assert not attack.applies(Target(replace(capture, update=silent), torch.device("cpu")))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("attack", MEMBERSHIPS, ids=named)
def test_every_membership_attack_ranks_the_only_member_first(attack, device):
    target = Target(capture_of(strided, (3,))[0], torch.device(device))
    images, labels = torch.tensor(photos(16)) / 255, torch.arange(3, 11) % 10
    scores = attack.score(target, Candidates(images.to(device), labels.to(device)), Work(NO_LIMIT))
    assert (scores.shape, scores.argmax()) == ((8,), 0)


def test_the_inner_product_is_that_of_each_candidates_own_gradient():
    target = Target(capture_of("test_vit", (1, 2), side=32)[0], torch.device("cpu"))
    candidates = Candidates(torch.tensor(photos(32)[:3]) / 255, torch.tensor([1, 2, 3]))
    got, expected = InnerProduct().score(target, candidates, Work(NO_LIMIT)), []
    weights = list(target.model.requires_grad_().parameters())
    for image, label in zip(candidates.images, candidates.labels, strict=True):
        loss = F.cross_entropy(target.network.logits(image[None]), label[None])
        gradient = torch.cat([part.flatten() for part in torch.autograd.grad(loss, weights)])
        expected.append(gradient @ target.values)
    torch.testing.assert_close(got, torch.stack(expected), rtol=1e-3, atol=1e-3)
