"""Runs whose files were damaged, lost or edited."""

import json
import shutil

import pytest

from flrsp.errors import BadInputError, FlrspError
from flrsp.experiments.audit.options import AuditOptions
from flrsp.experiments.audit.runs import audit_run
from flrsp.storage import checkpoint
from flrsp.storage.run_folder import RunFolder
from tests.support.federations import assert_same_model, resume, stop_in_round, train

DP = {"dp-epsilon": 4, "rounds": 5, "algorithm": "fedsgd"}


def stopped(folder, changes, in_round=2):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(checkpoint, "TIME_SHARE", float("inf"))
        train(folder, changes, stop_in_round(in_round))
    return RunFolder(folder)


def zero_the_middle(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 65536] = bytes(65536)
    file.write_bytes(data)


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_a_zeroed_checkpoint_is_refused_and_nothing_is_lost(tmp_path):
    run = stopped(tmp_path, {})
    zero_the_middle(run.checkpoint)
    with pytest.raises(BadInputError, match=r"checkpoint.*checksum"):
        resume(tmp_path)
    assert len(run.metrics()[0]) == 1


def test_a_checkpoint_with_another_round_number_is_refused(tmp_path):
    file = stopped(tmp_path, {}).checkpoint
    file.write_bytes(file.read_bytes().replace(b'round\\":1', b'round\\":2'))
    with pytest.raises(BadInputError, match="checksum"):
        resume(tmp_path)


def test_a_damaged_truth_file_is_refused(tmp_path):
    run = train(tmp_path / "run", {"capture-rounds": 1})
    zero_the_middle(run.truth / "round-00001/client-2.safetensors")
    with pytest.raises(BadInputError, match=r"truth.*checksum"):
        audit_run(run, tmp_path / "audit", AuditOptions())


@pytest.fixture(scope="module")
def stopped_under_dp(tmp_path_factory):
    return stopped(tmp_path_factory.mktemp("dp"), DP, in_round=4).path


@pytest.mark.parametrize(
    "lost", [["checkpoint.safetensors"], ["spent-round"], ["checkpoint.safetensors", "spent-round"]]
)
def test_every_spent_round_counts_whichever_file_is_lost(stopped_under_dp, tmp_path, lost):
    folder, asked = shutil.copytree(stopped_under_dp, tmp_path / "run"), set()
    for name in lost:
        (folder / name).unlink()
    run = resume(folder, lambda reply, client, server_round: asked.add(server_round) or reply)
    rows = run.metrics()[0]
    assert asked == {5}
    assert [row["round"] for row in rows] == [1, 2, 3, 4, 5]
    assert 3.95 < rows[-1]["epsilon"] <= 4


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [
        ("dp-epsilon = 4.0", "", "dp-epsilon"),
        ("mask-rate = 0.5", "mask-rate = 0", "mask-rate"),
        ("seed = 0", "seed = 1", "seed"),
    ],
)
def test_edited_settings_are_refused(stopped_under_dp, tmp_path, old, new, key):
    run = RunFolder(shutil.copytree(stopped_under_dp, tmp_path / "run"))
    edit(run.settings_file, old, new)
    with pytest.raises(BadInputError, match=f"{key} in settings.toml"):
        resume(run.path)


def test_how_a_run_is_operated_may_be_edited(tmp_path):
    run = stopped(tmp_path / "edited", {})
    edit(run.settings_file, "seed = 0", "seed = 0\nquorum = 1\nworkers = 1\nround-timeout = 999")
    assert_same_model(resume(run.path), train(tmp_path / "whole"))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("run.json", "[]", "no JSON object"),
        ("run.json", '{"version": 1, "cla', "cut off"),
        ("run.json", '{"version": 1}', "classes"),
        ("run.json", json.dumps({"version": 99}), "format version 99"),
        ("metrics.jsonl", "[]\n", "damaged"),
        ("metrics.jsonl", "\0\0\0\n", "damaged line"),
    ],
)
def test_a_damaged_file_gets_a_message(stopped_under_dp, tmp_path, name, text, cause):
    folder = shutil.copytree(stopped_under_dp, tmp_path / "run")
    (folder / name).write_text(text)
    with pytest.raises(BadInputError, match=f"{name}.*{cause}"):
        resume(folder)


@pytest.mark.parametrize("model", [{}, {"model": "test_vit", "image-size": 32}])
def test_a_run_that_diverges_fails_and_says_so(tmp_path, model):
    with pytest.raises(FlrspError, match=r"diverged.*round 1.*lr=1e\+30"):
        train(tmp_path, model | {"algorithm": "fedsgd", "rounds": 1, "lr": 1e30})
    assert not RunFolder(tmp_path).model.exists()
