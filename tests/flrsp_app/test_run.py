"""The command line, with real Flower and Ray processes."""

import signal
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import psutil
import pytest

from flrsp.experiments.runtime.superlink import private_superlink
from flrsp.storage.run_folder import RunFolder
from tests.support.federations import TINY, assert_same_model
from tests.support.processes import (
    ROOT,
    alive,
    finish,
    flrsp,
    rounds_done,
    start,
    wait_until,
    words,
)

LONG = {"rounds": 6, "max-train": 900}


@pytest.mark.parametrize(
    ("word", "message"),
    [("mask-rate=50", "mask-rate=50"), ("model=resnet43", "Did you mean 'resnet34'")],
)
def test_bad_input_exits_2_and_writes_nothing(tmp_path, word, message):
    assert message in flrsp("run", word, "--out", tmp_path / "run", code=2)
    assert not (tmp_path / "run").exists()


def test_a_used_folder_is_refused(tmp_path):
    (tmp_path / "settings.toml").write_text("mine")
    assert "flrsp resume" in flrsp("run", "--out", tmp_path, code=2)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_the_command_starts_without_heavy_imports():
    code = "import sys, flrsp_app.cli; print({'torch', 'flwr', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.flower
def test_runs_at_once_and_a_run_stopped_and_killed_give_the_same_model(tmp_path):
    whole, broken = RunFolder(tmp_path / "whole"), RunFolder(tmp_path / "brökén run")
    unbroken = start("run", *words(LONG), "--out", whole.path)
    stops = [(["run", *words(LONG), "--out"], signal.SIGINT, 1), (["resume"], signal.SIGKILL, 3)]
    for command, stop, after_round in stops:
        process = start(*command, broken.path)
        wait_until(lambda r=after_round: rounds_done(broken) >= r)
        family = psutil.Process(process.pid).children(recursive=True)
        assert any("raylet" in member.name() for member in family)
        process.send_signal(stop)
        finish(process, 130 if stop == signal.SIGINT else -signal.SIGKILL)
        wait_until(lambda f=family: not any(map(alive, f)), 10)
        assert not broken.report.exists()
    flrsp("resume", broken.path)
    assert str(whole.report) in finish(unbroken)
    assert_same_model(whole, broken)
    assert [row["round"] for row in broken.metrics()[0]] == [1, 2, 3, 4, 5, 6]


@pytest.mark.flower
def test_a_failed_run_exits_1_with_the_cause(tmp_path):
    output = flrsp("run", *words({"lr": 1e30, "optimizer": "sgd"}), "--out", tmp_path, code=1)
    assert "NaN" in output


@pytest.mark.flower
def test_plain_flwr_run_in_the_repository(tmp_path):
    run = RunFolder(tmp_path)
    config = {key: value for key, value in TINY.items() if key != "clients"}
    with private_superlink({}) as link:
        with link.following(
            link.submit(ROOT, config | {"out": str(tmp_path)}, "verbose=false")
        ) as log:
            log.wait(200)
        assert run.report.exists(), link.log.read_text()
    assert [row["clients"] for row in run.metrics()[0]] == [2, 2]


@pytest.mark.flower
def test_a_wheel_runs_from_an_unrelated_folder(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    code = "import flrsp_app.cli as cli; print(cli.__file__); cli.main()"
    path = {"PYTHONPATH": f"{tmp_path / 'site'}:{sysconfig.get_path('purelib')}"}
    arguments = ["-c", code, "run", *words(), "--out", "run"]
    output = flrsp(*arguments, program=sys.executable, cwd=tmp_path, env=path)
    assert Path(output.splitlines()[0]).is_relative_to(tmp_path / "site")
    assert (tmp_path / "run/report.html").exists()
