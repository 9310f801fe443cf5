"""FLRSP and the tap in an app that is not ours."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from flwr.serverapp.strategy import FedAvg
from safetensors.torch import load_file

from flrsp.captures.files import list_rounds, read_broadcast, write_round
from flrsp.errors import BadInputError, FlrspError
from flrsp.experiments.audit.options import AuditOptions
from flrsp.experiments.audit.other_app import OtherApp
from flrsp.experiments.audit.runs import audit_run
from flrsp.experiments.runtime.superlink import private_superlink
from flrsp.storage.run_folder import RunFolder
from flrsp.updates import wire
from flrsp_app.api import Flrsp, FlrspMod, Tap
from tests.support.other_apps import DESCRIBED, client_app, federate, mod, write_photos
from tests.support.processes import PATIENCE, ROOT, flrsp
from tests.support.updates import capture_of, photos, strided

EXAMPLE = ROOT / "examples/cnn"


def test_without_a_mask_it_is_flowers_fedavg_and_keeps_types():
    ours = federate(Flrsp(fraction_evaluate=0), client_app([mod(0)], batch=2))
    theirs = federate(FedAvg(fraction_evaluate=0), client_app(batch=2))
    expected = theirs.arrays.to_torch_state_dict()
    for name, tensor in ours.arrays.to_torch_state_dict().items():
        original = strided().state_dict()[name]
        assert (tensor.shape, tensor.dtype) == (original.shape, original.dtype)
        if tensor.is_floating_point():
            torch.testing.assert_close(tensor, expected[name])
    assert dict(ours.train_metrics_clientapp[1]) == dict(theirs.train_metrics_clientapp[1])


def test_only_a_fresh_masked_update_leaves_the_client():
    masks = []

    def note(reply, client, server_round):
        assert list(reply.content.array_records) == [wire.UPDATE]
        masks.append(wire.decode_update(reply.content).mask())
        return reply

    federate(Flrsp(fraction_evaluate=0), client_app([mod(0.8)]), note)
    assert np.mean(masks) == pytest.approx(0.2, abs=0.01)
    assert (masks[0] & masks[1]).mean() == pytest.approx(0.04, abs=0.01)


def test_mistakes_in_wiring_are_named():
    with pytest.raises(FlrspError, match="Do clients run FlrspMod"):
        federate(Flrsp(fraction_evaluate=0), client_app())
    with pytest.raises(BadInputError, match="missing"):
        federate(Flrsp(), client_app([mod()], lambda new, old: {"0.bias": new["0.bias"]}))
    with pytest.raises(BadInputError, match="mask-rate=50"):
        FlrspMod(50)


def test_a_dense_fedavg_app_is_tapped_and_found_to_leak(tmp_path):
    federate(Tap(FedAvg(fraction_evaluate=0), tmp_path / "captures", [1]), client_app())
    folders = {
        "originals": write_photos(tmp_path / "originals", photos(16)[:2]),
        "strangers": write_photos(tmp_path / "strangers", photos(16)),
    }
    options = AuditOptions.parse({"attacks": "span", "budget": 16, "example": False})
    typed = DESCRIBED | folders
    assert (
        audit_run(RunFolder(tmp_path), tmp_path / "audit", options, typed=typed).verdict == "leaks"
    )
    with pytest.raises(BadInputError, match="another app, so describe it"):
        audit_run(RunFolder(tmp_path), tmp_path / "other", options)
    with pytest.raises(BadInputError, match="not an empty folder"):
        Tap(FedAvg(), tmp_path / "captures", [1])


@pytest.mark.parametrize("replies", ["weights", "change"])
def test_the_mask_of_a_top_k_reply_is_read_from_its_zeros(tmp_path, replies):
    counts = []

    def top_half(new, old):
        changes = {name: new[name] - old[name] for name in new}
        kept = {name: c * (c.abs() > c.abs().float().median()) for name, c in changes.items()}
        counts.append(sum(int(c.count_nonzero()) for c in kept.values()))
        return {name: c + old[name] * (replies == "weights") for name, c in kept.items()}

    federate(Tap(FedAvg(fraction_evaluate=0), tmp_path, [1]), client_app(reply_with=top_half))
    ((folder, files),) = list_rounds(tmp_path).items()
    other = OtherApp.parse(DESCRIBED | {"replies": replies})
    update = other.describe(read_broadcast(folder)).capture(files[0]).update
    assert update.mask().sum() in counts
    assert 0 < np.abs(update.values).min() <= np.abs(update.values).max() < 0.2


def test_a_capture_alone_imports_nothing(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    capture = capture_of("test_vit", side=32)[0]
    model = capture.sent.model.model_copy(update={"name": "planted:Net"})
    write_round(tmp_path / "captures", replace(capture.sent, model=model), {"0": capture.update})
    with pytest.raises(BadInputError, match="imports only the code that you name"):
        audit_run(RunFolder(tmp_path), tmp_path / "audit", AuditOptions())


def test_the_example_changes_five_lines():
    source = "".join(file.read_text() for file in EXAMPLE.glob("cnn_app/*.py"))
    assert source.count("  # FLRSP") == 5


@pytest.mark.flower
def test_the_example_trains_and_is_audited(tmp_path):
    subprocess.run([sys.executable, EXAMPLE / "make_images.py", tmp_path], check=True)
    with private_superlink({}) as link:
        run_id = link.submit(EXAMPLE, {"folder": str(tmp_path)}, "num-supernodes=5")
        with link.following(run_id) as follower:
            follower.wait(PATIENCE)
        assert (tmp_path / "model.safetensors").exists(), link.log.read_text()
    first = read_broadcast(tmp_path / "captures/round-00001")
    trained = load_file(tmp_path / "model.safetensors")["0.weight"].numpy()
    assert (trained != first.layout.view(first.weights, "0.weight")).mean() > 0.9
    described = (
        "model=cnn_app.task:Net image-size=32 mean=0.5,0.5,0.5 std=0.5,0.5,0.5 batch-size=8 "
        f"originals={tmp_path}/train strangers={tmp_path}/test "
        "--attack span --updates 2 --budget 24"
    )
    flrsp("audit", tmp_path, *described.split(), "--out", tmp_path / "audit", cwd=EXAMPLE, code=3)
    assert len(json.loads((tmp_path / "audit/audit.json").read_text())["results"]) == 4


def test_the_docs_list_every_key_that_describes_an_app():
    assert OtherApp.table() in (ROOT / "docs/api.md").read_text()
