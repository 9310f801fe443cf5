import json
import shutil
import time
from dataclasses import replace
from functools import partial
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from flrsp.attacks import registry
from flrsp.attacks.inversion.span.attack import Span
from flrsp.attacks.target import Target
from flrsp.attacks.work import Work
from flrsp.captures.files import list_rounds, read_broadcast, read_capture
from flrsp.captures.truth import Truth, read_truth
from flrsp.clients import ground_truth
from flrsp.config.floors import FLOORS
from flrsp.data.dataset import load
from flrsp.errors import BadInputError, FlrspError
from flrsp.experiments.audit.auditor import Auditor
from flrsp.experiments.audit.findings import Finding
from flrsp.experiments.audit.lineup import LineUp
from flrsp.experiments.audit.options import AuditOptions
from flrsp.experiments.audit.reach import Controls
from flrsp.experiments.audit.runs import audit_run
from flrsp.experiments.audit.scoring import score
from tests.support.federations import tiny, train
from tests.support.other_apps import write_photos
from tests.support.processes import flrsp
from tests.support.updates import capture_of, convnet, photos, strided

FLOOR = FLOORS["fedsgd"]
QUICK = AuditOptions.parse({"attacks": "span", "budget": 1, "example": False})


def audit(monkeypatch, out, capture, truth, steps=300, **options):
    spans = [Span(aware, steps=steps, restarts=0) for aware in (False, True)]
    monkeypatch.setattr(registry, "ATTACKS", spans)
    one = Auditor(AuditOptions.parse({"budget": 1e6, "device": "cpu", **options}), out, 1, 1)
    one.examine_round(capture.sent, [(capture, truth)])
    one.finish()
    return json.loads((out / "audit.json").read_text()), (out / "report.html").read_text()


def test_a_rebuilt_image_is_a_leak(monkeypatch, tmp_path):
    capture, truth = capture_of(strided)
    result, page = audit(monkeypatch, tmp_path, replace(capture, client="<b>x</b>"), truth)
    blind, aware = result["results"]
    assert (result["verdict"], result["verdicts"]) == ("leaks", {"images": "leaks"})
    assert (blind["mask_aware"], aware["mask_aware"]) == (False, True)
    assert aware["ssim"][0] > 0.6 > 0.4 > aware["chance_ssim"]
    assert "&lt;b&gt;x&lt;/b&gt;" in page
    assert 'src="http' not in page
    assert f"batch-size={FLOOR}" in page
    assert len(list(tmp_path.glob("reconstructions/*/*.png"))) == 2


def noise(capture, examples):
    values = np.random.default_rng(0).normal(size=len(capture.update.values)).astype(np.float32)
    return replace(capture, update=replace(capture.update, values=values, examples=examples))


def test_without_images_nothing_private_is_written(monkeypatch, tmp_path):
    capture, truth = capture_of(strided)
    for name, each in (("leaks", capture), ("controls", noise(capture, 1))):
        _, page = audit(
            monkeypatch, tmp_path / name, each, truth, steps=30, images=False, example=False
        )
        assert "data:image" not in page
        assert {file.name for file in (tmp_path / name).iterdir()} == {"audit.json", "report.html"}


def test_a_small_update_that_gives_nothing_is_not_called_clean(monkeypatch, tmp_path):
    capture, truth = capture_of(strided, batch_size=2)
    alike = Truth(truth.originals, load(tiny(), 16).images[:3000:50])
    result, page = audit(monkeypatch, tmp_path, noise(capture, 2), alike)
    assert result["verdict"] == "inconclusive"
    assert f"came back from up to {result['reach']['1']} image" in result["reason"]
    assert "under these settings, and it has 2" in result["reason"]
    masked, own, sealed = page.split("<section")[1:]
    assert ("not a finding" in masked, "A picture was recognised" in masked) == (True, True)
    assert "This run" in own
    assert ("not a finding" in sealed, "No picture was recognised" in sealed) == (True, True)


@pytest.mark.parametrize(
    ("images", "reach", "changes", "doubt"),
    [
        (FLOOR, 16, {}, ""),
        (FLOOR - 1, 16, {}, "below the sites' floor"),
        (FLOOR, FLOOR // 4, {}, "came back from up to"),
        (FLOOR, 0, {}, "try --budget 400"),
        (10, 1, {"dp-epsilon": 8}, ""),
        (10, 0, {"dp-epsilon": 8}, "try --budget 400"),
        (10, 1, {"dp-epsilon": 1000}, "below the sites' floor"),
    ],
)
def test_finding_nothing_counts_only_far_above_the_reach_and_the_floor(
    images, reach, changes, doubt
):
    training = tiny({"algorithm": "fedsgd", "batch-size": images, "lr": 1} | changes)
    controls = Controls(training, [SimpleNamespace(images=reach, pictures_leak=reach > 0)])
    found = controls.doubt(Finding(1, "0", images, 0.5), budget=100)
    assert doubt in found
    assert bool(doubt) == bool(found)


def test_noise_under_dp_is_clean_once_the_control_passes(monkeypatch, tmp_path):
    capture, truth = capture_of(strided, dp_epsilon=4)
    result, page = audit(monkeypatch, tmp_path, noise(capture, 1), truth, example=False)
    assert result["verdict"] == "no-leak-found"
    assert any(control["passed"] for control in result["controls"])
    assert "safe" not in page.lower()


def test_without_originals_it_is_inconclusive_and_shows_the_pictures(monkeypatch, tmp_path):
    result, page = audit(monkeypatch, tmp_path, capture_of(strided)[0], None, example=False)
    assert result["verdict"] == "inconclusive"
    assert "no originals" in result["reason"]
    assert "data:image/png" in page


def test_weights_of_another_architecture_are_refused():
    capture, _ = capture_of(strided)
    with pytest.raises(BadInputError, match="another model"):
        Target(replace(capture, sent=replace(capture.sent, factory=convnet)), torch.device("cpu"))


def test_an_attack_that_fails_makes_the_verdict_inconclusive(monkeypatch, tmp_path):
    def out_of_memory(self, target, work):
        next(work.progress(2))
        raise RuntimeError("out of memory")

    monkeypatch.setattr(Span, "reconstruct", out_of_memory)
    result, _ = audit(monkeypatch, tmp_path, *capture_of(strided))
    assert result["verdict"] == "inconclusive"
    assert "out of memory" in result["reason"]
    assert not torch._C._len_torch_dispatch_stack()


def test_twice_the_budget_buys_twice_the_steps():
    def steps(seconds):
        with Work(seconds) as work:
            return len([torch.ones(300, 300) @ torch.ones(300, 300) for _ in work.progress(10**6)])

    assert steps(0.1) == pytest.approx(2 * steps(0.05), abs=1)
    assert steps(0) == 1


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    changes = {"clients": 2, "max-train": 4, "max-test": 30, "capture-rounds": "1,2"}
    return train(tmp_path_factory.mktemp("run"), changes)


def test_the_figures_depend_on_no_clock_and_survive_a_stop(captured, tmp_path, monkeypatch):
    audit_run(captured, tmp_path / "whole", QUICK)
    for name in ("monotonic", "perf_counter"):  # a machine so busy that every moment takes an hour
        monkeypatch.setattr(time, name, partial(next, count(step=3600)))
    attacked, reconstruct = [], Span.reconstruct

    def stopping(self, target, work):
        attacked.append(target.capture.client)
        if len(attacked) == 3:
            raise KeyboardInterrupt
        return reconstruct(self, target, work)

    monkeypatch.setattr(Span, "reconstruct", stopping)
    with pytest.raises(KeyboardInterrupt):
        audit_run(captured, tmp_path / "stopped", QUICK)
    audit_run(captured, tmp_path / "stopped", QUICK)
    assert attacked[:4] == ["0", "0", "1", "1"]
    whole, stopped = (tmp_path / name / "audit.json" for name in ("whole", "stopped"))
    assert whole.read_text() == stopped.read_text()


def test_an_incomplete_round_blocks_no_other_and_is_named(captured, tmp_path):
    run = replace(captured, path=shutil.copytree(captured.path, tmp_path / "run"))
    (run.captures / "round-00001/global.safetensors").unlink()
    result = audit_run(run, tmp_path / "audit", QUICK)
    assert [(finding.round, bool(finding.attempts)) for finding in result.findings] == [
        (2, True),
        (2, True),
        (1, False),
    ]
    assert result.verdict != "no-leak-found"


def test_a_folder_that_cannot_be_written_fails_before_any_attack(captured, tmp_path, monkeypatch):
    monkeypatch.delattr(Span, "applies")
    monkeypatch.setattr(Span, "cost", lambda *given: pytest.fail("an attack started"))
    (tmp_path / "file").touch()
    with pytest.raises(FlrspError, match="Could not write"):
        audit_run(captured, tmp_path / "file/audit", QUICK)


def test_folders_of_originals_score_our_own_captures(captured, tmp_path):
    given = {
        "originals": write_photos(tmp_path / "originals", photos(32)[:2]),
        "strangers": write_photos(tmp_path / "strangers", photos(32)),
    }
    result = audit_run(captured, tmp_path / "audit", QUICK.but({"updates": 1}), typed=given)
    assert set(result.findings[0].originals) == {0, 1}


def test_the_truth_of_a_large_update_is_small_and_still_recognised(tmp_path, monkeypatch):
    monkeypatch.setattr(ground_truth, "VIEW_BYTES", 5 * 3 * 32**2)
    monkeypatch.setattr(ground_truth, "SMALL_SIDE", 16)
    run = train(tmp_path, {"rounds": 1, "local-epochs": 3, "capture-rounds": 1})
    ((folder, files),) = list_rounds(run.captures).items()
    truth = read_truth(run.truth, read_capture(files[0], read_broadcast(folder)))
    assert (truth.originals.shape, truth.sample.originals.shape) == (
        (20, 3, 16, 16),
        (5, 3, 32, 32),
    )
    (match,) = score(truth.sample.originals[[3]] / 255, LineUp(truth)).matches
    assert (match.ssim > 0.99, match.chance < 1e-3) == (True, True)


def test_the_command_exits_3_on_a_leak_and_2_without_captures(tmp_path):
    one_image = {"algorithm": "fedsgd", "batch-size": 1, "clients": 1, "rounds": 1, "mask-rate": 0}
    vit = {"model": "vit_tiny_patch16_224", "image-size": 96, "model-args": "depth=2"}
    run = train(tmp_path / "run", one_image | vit | {"capture-rounds": 1})
    options = ["--attack", "april", "--budget", 4, "--out", tmp_path / "audit"]
    output = flrsp("audit", run.path, *options, code=3)
    assert str(tmp_path / "audit/report.html") in output
    assert "no captures" in flrsp("audit", tmp_path, "--out", tmp_path / "other", code=2)
