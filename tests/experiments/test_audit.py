import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from skimage.metrics import structural_similarity

from flrsp.attacks import registry
from flrsp.attacks.inversion.span.attack import Span
from flrsp.attacks.target import Target
from flrsp.captures.truth import Truth
from flrsp.data.dataset import load
from flrsp.errors import BadInputError
from flrsp.experiments.audit.auditor import Auditor
from flrsp.experiments.audit.options import AuditOptions
from flrsp.experiments.audit.scoring import score, ssim
from flrsp.model.build import describe
from flrsp.model.pixels import denormalise, preprocess
from tests.support.federations import tiny, train
from tests.support.processes import flrsp
from tests.support.updates import capture_of, convnet, photos, strided


def audit(monkeypatch, out, capture, truth, steps=300):
    monkeypatch.setattr(
        registry, "ATTACKS", [Span(a, steps=steps, restarts=0) for a in (False, True)]
    )
    one = Auditor(AuditOptions.parse({"budget": 1e6, "device": "cpu"}), 1, 1)
    one.examine_round(capture.sent, [(capture, truth)])
    one.finish(out)
    return json.loads((out / "audit.json").read_text()), (out / "report.html").read_text()


def test_a_rebuilt_image_is_a_leak(monkeypatch, tmp_path):
    capture, truth = capture_of(strided)
    result, page = audit(monkeypatch, tmp_path, replace(capture, client="<b>x</b>"), truth)
    blind, aware = result["results"]
    assert result["verdict"] == "leaks"
    assert (blind["mask_aware"], aware["mask_aware"]) == (False, True)
    assert aware["ssim"][0] > 0.6 > 0.4 > aware["chance_ssim"]
    assert "&lt;b&gt;x&lt;/b&gt;" in page
    assert 'src="http' not in page


def noise(capture):
    values = np.random.default_rng(0).normal(size=len(capture.update.values)).astype(np.float32)
    return replace(capture, update=replace(capture.update, values=values))


@pytest.mark.parametrize(("steps", "verdict"), [(300, "no-leak-found"), (2, "inconclusive")])
def test_finding_nothing_counts_only_with_a_passed_control(monkeypatch, tmp_path, steps, verdict):
    capture, truth = capture_of(strided)
    result, page = audit(monkeypatch, tmp_path, noise(capture), truth, steps)
    assert result["verdict"] == verdict
    assert any(control["passed"] for control in result["controls"]) == (steps > 2)
    assert "safe" not in page.lower()


def test_without_originals_it_is_inconclusive_and_shows_the_pictures(monkeypatch, tmp_path):
    result, page = audit(monkeypatch, tmp_path, capture_of(strided)[0], None)
    assert result["verdict"] == "inconclusive"
    assert "no originals" in result["reason"]
    assert "data:image/png" in page.partition("<h2>For comparison")[0]


def test_weights_of_another_architecture_are_refused():
    capture, _ = capture_of(strided)
    with pytest.raises(BadInputError, match="another model"):
        Target(replace(capture, sent=replace(capture.sent, factory=convnet)), torch.device("cpu"))


def test_ssim_is_the_same_for_uint8_unit_and_denormalised_pixels():
    pair, spec = photos(32)[:2], describe(tiny({"model": "resnet18"}), 2, 32)
    expected = structural_similarity(*(pair / 255), channel_axis=0, data_range=1)
    restored = denormalise(preprocess(torch.tensor(pair), spec), spec).numpy()
    for one, other in (pair, pair / 255, restored, (pair[0], restored[1])):
        assert ssim(one, other) == pytest.approx(expected, abs=1e-5)


def test_matching_is_one_to_one_among_many_originals():
    images = load(tiny(), 32).images
    truth = Truth(images[0:3000:10], images[3000:])
    matches = score(truth.originals[[250, 7, 7]] / 255, truth).matches
    assert len({match.original for match in matches}) == 3
    assert {match.original for match in matches if match.ssim > 0.999} == {7, 250}


@pytest.mark.parametrize("originals", [1, 8, 200])
def test_perfect_pictures_of_other_images_seldom_pass_for_a_leak(originals):
    """The hardest case for the rule: sharp guesses, among crops that overlap one another."""
    images, false_alarms = load(tiny(), 32).images[3000:], 0
    pool = load(tiny(), 32).images[:3000]
    for seed in range(20):
        generator = np.random.default_rng(seed)
        shuffled, guesses = generator.permutation(pool), generator.choice(images, min(originals, 8))
        truth = Truth(shuffled[:originals], shuffled[originals : originals + 1000])
        false_alarms += score(guesses / 255, truth).matches[0].leaks
    assert false_alarms <= 1


def test_the_command_exits_3_on_a_leak_and_2_without_captures(tmp_path):
    one_image = {"algorithm": "fedsgd", "batch-size": 1, "clients": 1, "rounds": 1, "mask-rate": 0}
    vit = {"model": "vit_tiny_patch16_224", "image-size": 96, "capture-rounds": 1}
    run = train(tmp_path / "run", one_image | vit)
    output = flrsp("audit", run.path, "--attack", "april", "--out", tmp_path / "audit", code=3)
    assert str(tmp_path / "audit/report.html") in output
    assert "no captures" in flrsp("audit", tmp_path, "--out", tmp_path / "other", code=2)


def test_an_attack_that_fails_makes_the_verdict_inconclusive(monkeypatch, tmp_path):
    def out_of_memory(*arguments):
        raise RuntimeError("out of memory")

    monkeypatch.setattr(Span, "reconstruct", out_of_memory)
    result, _ = audit(monkeypatch, tmp_path, *capture_of(strided))
    assert result["verdict"] == "inconclusive"
    assert "out of memory" in result["reason"]
