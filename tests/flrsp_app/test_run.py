"""The command line, with real Flower and Ray processes."""

import json
import shutil
import signal
import subprocess
import sys
import sysconfig
import zipfile
from importlib.metadata import version
from pathlib import Path

import psutil
import pytest

from flrsp.experiments.runtime.superlink import private_superlink
from flrsp.storage.run_folder import RunFolder
from tests.support.federations import TINY, assert_same_model
from tests.support.gate import Gate
from tests.support.processes import (
    PATIENCE,
    ROOT,
    alive,
    finish,
    flrsp,
    rounds_done,
    start,
    wait_until,
    words,
)
from tests.support.sites import write_partitions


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
    heavy = "{'torch', 'flwr', 'numpy'}"
    code = f"import sys, flrsp_app.commands.app; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_version_is_shown():
    assert flrsp("--version") == f"flrsp {version('flrsp')}\n"


@pytest.mark.parametrize("module", ["typer", "pydantic", "torch"])
def test_ctrl_c_during_an_import_ends_quietly(tmp_path, module):
    code = (
        "import signal, sys\n"
        f"sys.addaudithook(lambda event, what: event == 'import' and what[0] == {module!r}"
        " and signal.raise_signal(signal.SIGINT))\n"
        "from flrsp_app.cli import main; main()"
    )
    output = flrsp("-c", code, "run", "--out", tmp_path, program=sys.executable, code=130)
    assert "Traceback" not in output


def test_control_characters_are_shown_and_paths_in_commands_are_quoted(tmp_path):
    output = flrsp("run", "dataset=sites", "classes=\x1b[2J", "lr=\x1b[31m", "--out", "x", code=2)
    assert "\x1b" not in output
    assert "\\x1b[31m" in output
    (tmp_path / "my run").mkdir()
    (tmp_path / "my run/settings.toml").touch()
    assert f"flrsp resume '{tmp_path}/my run'" in flrsp("run", "--out", tmp_path / "my run", code=2)


def test_the_generic_names_are_left_to_the_user(tmp_path):
    (tmp_path / "strategies.py").write_text("MINE = True")
    (tmp_path / "experiments").mkdir()
    (tmp_path / "experiments/__init__.py").touch()
    code = (
        "import importlib.util, strategies, flrsp_app.api, flrsp.experiments.study.runner\n"
        "print(strategies.MINE, importlib.util.find_spec('attacks'))"
    )
    (tmp_path / "flrsp").mkdir()  # such as a clone
    environment = {"PYTHONPATH": ""}
    assert "True None" in flrsp("-c", code, program=sys.executable, cwd=tmp_path, env=environment)


def test_check_audits_an_update_with_no_server(tmp_path):
    one_image = {"algorithm": "fedsgd", "batch-size": 1, "clients": 1, "mask-rate": 0}
    vit = {"model": "vit_tiny_patch16_224", "image-size": 96, "model-args": "depth=2"}
    options = ["--attack", "april", "--budget", 4, "--out", tmp_path]
    assert "Verdict: leaks" in flrsp("check", *words(one_image | vit), *options, code=3)
    (result, *_) = json.loads((tmp_path / "audit.json").read_text())["results"]
    assert (result["round"], result["images"], result["leaks"]) == (1, 1, True)


def test_check_makes_the_update_that_a_site_would_and_tells_of_its_floor(tmp_path):
    write_partitions([tmp_path / "images"], {"max-train": 3})
    for file in list((tmp_path / "images/train").rglob("*.png")):
        for copy in range(20):
            shutil.copy(file, file.with_stem(f"copy-{copy}-{file.stem}"))
    given = [f"dataset={tmp_path / 'images'}", "model=test_resnet", "--attack", "inner-product"]
    output = flrsp("check", *given, "--out", tmp_path / "out", code=4)
    assert "A site would refuse this job" in output
    assert "this one would come from 3." in output
    assert "input 160 px" in (tmp_path / "out/report.html").read_text()


def start_from_a_wheel(folder, *arguments):
    """In a folder that is no clone, with a temporary folder too long for a socket's path."""
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(folder / "site")
    code = "import flrsp_app.cli as cli; print(cli.__file__); cli.main()"
    (folder / ("t" * 60)).mkdir()
    environment = {
        "PYTHONPATH": f"{folder / 'site'}:{sysconfig.get_path('purelib')}",
        "TMPDIR": str(folder / ("t" * 60)),
    }
    return start("-c", code, *arguments, program=sys.executable, cwd=folder, env=environment)


@pytest.mark.flower
def test_a_run_stopped_killed_lengthened_and_short_of_a_worker_matches_a_wheels_beside_it(tmp_path):
    whole, broken = RunFolder(tmp_path / "whole"), RunFolder(tmp_path / "brökén run")
    gate, job = Gate(broken, rounds=(1, 2, 3)), {"schedule": "constant", "threads": 1}
    straight = job | {"rounds": 5, "workers": 2, "defence": Gate(whole).defence}
    unbroken = start_from_a_wheel(tmp_path, "run", *words(straight), "--out", "whole")
    first = ["run", *words(job | {"rounds": 4, "defence": gate.defence}), "--out"]
    for after_round, command, stop in ((1, first, signal.SIGINT), (2, ["resume"], signal.SIGKILL)):
        process = start(*command, broken.path)
        wait_until(lambda r=after_round: rounds_done(broken) == r)
        family = psutil.Process(process.pid).children(recursive=True)
        assert any("raylet" in member.name() for member in family)
        process.send_signal(stop)
        finish(process, 130 if stop == signal.SIGINT else -signal.SIGKILL)
        wait_until(lambda f=family: not any(map(alive, f)), 10)
        assert not broken.report.exists()
        gate.open(after_round)
    process = start("resume", broken.path, "rounds=5")
    wait_until(lambda: rounds_done(broken) == 3)
    family = psutil.Process(process.pid).children(recursive=True)
    next(member for member in family if "ClientApp" in member.name()).kill()
    gate.open(3)
    assert "10 classes" in finish(process)
    assert "A simulation worker died" in broken.log.read_text()
    output = finish(unbroken)
    assert Path(output.splitlines()[0]).is_relative_to(tmp_path / "site")
    assert ("whole/report.html" in output, whole.report.exists()) == (True, True)
    assert_same_model(whole, broken)
    assert [(row["round"], row["clients"]) for row in broken.metrics()[0]] == [
        (number, 3) for number in range(1, 6)
    ]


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
            log.wait(PATIENCE)
        assert run.report.exists(), link.log.read_text()
    assert [row["clients"] for row in run.metrics()[0]] == [2, 2]
