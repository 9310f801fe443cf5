"""Sealed simulations against plain ones."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from flrsp.attacks.base import InversionAttack
from flrsp.attacks.inversion.span.attack import Span
from flrsp.attacks.registry import ATTACKS
from flrsp.captures.capture import Capture
from flrsp.captures.files import list_rounds, read_broadcast, read_capture, write_round
from flrsp.captures.truth import read_truth
from flrsp.errors import BadInputError
from flrsp.experiments.audit.examination import Examination
from flrsp.experiments.audit.options import AuditOptions
from flrsp.experiments.audit.runs import audit_run
from flrsp.experiments.run.opening import open_sealed
from flrsp.sealing import history
from flrsp.sealing.secret import Secret
from flrsp.updates.update import Update
from tests.support.federations import (
    DEVICES,
    assert_finite,
    assert_same_model,
    resume,
    stop_in_round,
    tiny,
    train,
    weights,
)

SEALED = {"sealed": True}


@pytest.mark.parametrize("aggregation", ["mean", "unbiased"])
@pytest.mark.parametrize("algorithm", ["fedavg", "fedsgd"])
def test_one_sealed_round_is_the_plain_one(tmp_path, algorithm, aggregation):
    changes = {
        "algorithm": algorithm,
        "aggregation": aggregation,
        "rounds": 1,
        "dirichlet-alpha": 1,
    }
    plain, sealed = train(tmp_path / "plain", changes), train(tmp_path / "sealed", changes | SEALED)
    torch.testing.assert_close(weights(sealed), weights(plain), rtol=0, atol=1e-6)
    assert sealed.metrics()[0][0]["upload_bytes"] < plain.metrics()[0][0]["upload_bytes"]


@pytest.mark.parametrize("device", DEVICES)
def test_sealing_goes_with_dp_noise_and_sampling(tmp_path, device):
    changes = {"dp-epsilon": 4, "noise": 0.1, "clients": 4, "fraction": 0.5, "device": device}
    assert_finite(train(tmp_path, changes | SEALED))


def test_a_sealed_run_resumes_to_the_same_bits_across_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "SUMS_KEPT", 2)
    changes = SEALED | {"rounds": 6, "algorithm": "fedsgd"}
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "broken", changes, stop_in_round(5))
    broken = resume(tmp_path / "broken")
    assert_same_model(broken, train(tmp_path / "whole", changes))
    assert [file.name for file in sorted(broken.sealed.iterdir())] == [
        "base.safetensors",
        "sum-0000005.safetensors",
        "sum-0000006.safetensors",
    ]
    assert "round 6 of 6" in open_sealed(broken, broken.secret, tmp_path / "out", [])
    opened = load_file(tmp_path / "out/model.safetensors")
    torch.testing.assert_close(opened, weights(broken), rtol=0, atol=0)
    Secret.new().write(tmp_path / "other.key")
    with pytest.raises(BadInputError, match="not the secret"):
        open_sealed(broken, tmp_path / "other.key", tmp_path / "other", [])


def test_a_stop_between_a_sum_and_its_line_loses_no_round(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, SEALED | {"rounds": 3}, stop_in_round(3))
    lines = (tmp_path / "metrics.jsonl").read_text().splitlines()
    (tmp_path / "metrics.jsonl").write_text(f"{lines[0]}\n")
    assert [row["clients"] for row in resume(tmp_path).metrics()[0]] == [3, 3, 3]


@pytest.mark.parametrize("changes", [{"top-k": 0.1}, {"bits": 8}])
def test_what_sealing_cannot_hide_is_refused(changes):
    with pytest.raises(BadInputError, match="need sealed=false"):
        tiny(SEALED | changes)


def only_capture(run):
    ((folder, (file,)),) = list_rounds(run.captures).items()
    return read_capture(file, read_broadcast(folder))


@pytest.fixture(scope="module")
def one_image(tmp_path_factory):
    """The same update of one image, plain and sealed."""
    changes = {"algorithm": "fedsgd", "batch-size": 1, "clients": 1, "rounds": 1, "mask-rate": 0.2}
    vit = {"model": "vit_tiny_patch16_224", "image-size": 96, "model-args": "depth=2"}
    changes |= vit | {"capture-rounds": 1, "max-test": 200, "seed": 2}
    return [train(tmp_path_factory.mktemp("run"), changes | more) for more in ({}, SEALED)]


def test_a_sealed_update_of_one_image_gives_every_attack_nothing(one_image):
    """The attacker is even given the weights, and reads the words as the fixed point they hide."""
    plain, sealed = map(only_capture, one_image)
    truth, cpu = read_truth(one_image[0].truth, plain), torch.device("cpu")
    not_for_vits = ("peel", "front")
    attacks = [a for a in ATTACKS if isinstance(a, InversionAttack) and a.name not in not_for_vits]
    attacks = [replace(a, steps=40) if hasattr(a, "steps") else a for a in attacks]
    attacks = [replace(a, restarts=0) if isinstance(a, Span) else a for a in attacks]
    values = (sealed.update.values.view(np.int32) / 2**31).astype(np.float32)
    np.testing.assert_array_equal(sealed.update.bitmap, plain.update.bitmap)
    guess = Capture(plain.sent, "0", Update(values, plain.update.bitmap, plain.update.size, 1))
    finding = Examination(guess, truth, cpu).run(attacks, 1e6)
    assert (len(finding.attempts), finding.leaks, finding.problem) == (len(attacks), False, "")
    assert Examination(plain, truth, cpu).run([a for a in attacks if a.name == "april"], 1e6).leaks


def test_an_audit_says_that_captures_are_sealed_only_if_they_look_it(one_image, tmp_path):
    plain, sealed = one_image
    audit = audit_run(sealed, tmp_path / "honest", AuditOptions())
    assert (audit.verdict, audit.to_file().sealed) == ("no-leak-found", True)
    assert "is sealed" in audit.sentence
    capture, unsealed = only_capture(sealed), only_capture(plain).update.values.view(np.uint32)
    write_round(
        tmp_path / "captures", capture.sent, {"0": replace(capture.update, values=unsealed)}
    )
    audit = audit_run(replace(sealed, path=tmp_path), tmp_path / "faked", AuditOptions())
    assert audit.verdict == "inconclusive"
    assert "do not look uniform" in audit.sentence
