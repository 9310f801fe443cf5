"""Train on a Ray head and two workers, each with its own network and folders, and lose a worker.

Needs root and iproute2, and takes about seven minutes. From the repository's root:

    .venv/bin/python -m scripts.cluster
"""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch

from flrsp.experiments.runtime.environment import private_home
from flrsp.experiments.runtime.processes import kept
from flrsp.storage.run_folder import RunFolder
from scripts.network import FIRST_HOST, ip, make_network, namespace
from tests.support.federations import assert_same_model, truth_of
from tests.support.processes import PLUGINS, SCRIPTS, finish, flrsp, rounds_done, start, wait_until
from tests.support.sites import write_partitions

PORT = 6379
ADDRESS = f"{FIRST_HOST}:{PORT}"
WORKERS = {"one": "10.77.0.2", "two": "10.77.0.3"}
OWN_FOLDERS = (
    "mount -t tmpfs own /tmp && mount -t tmpfs own /dev/shm && mkdir -p $HOME && cd $HOME "
    '&& echo {} > ray_bootstrap_config.yaml && exec "$@"'
)
"""A worker gets an empty /tmp, which hides the run, the data, the plug-ins and the cache."""
STUDY = "[settings]\nmodel = 'resnet18'\nrounds = 1\n[grid]\nmask-rate = [0, 0.2, 0.5, 0.8]\n"


def inside(host: str) -> list[str]:
    return ["ip", "netns", "exec", namespace(host)]


def on_head(folder: Path, *arguments: object) -> "subprocess.Popen[str]":
    command = [*inside("head")[1:], SCRIPTS / "flrsp", *arguments, "--ray", ADDRESS]
    return start(*command, program="ip", env={"FLRSP_CACHE": str(folder / "cache")})


@contextmanager
def ray_node(within: list[str], host: str, *options: str) -> Iterator[None]:
    command = ["ray", "start", "--block", f"--node-ip-address={host}", "--disable-usage-stats"]
    with private_home() as (home, environment):
        environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"  # this network has no way out
        log = home / "ray.log"
        with kept([*within, *command, *options], home, environment, log):
            wait_until(lambda: "runtime started" in log.read_text())
            yield


@contextmanager
def cluster() -> Iterator[None]:
    with ExitStack() as nodes:
        make_network(["head", *WORKERS], nodes)
        head = ("--head", f"--port={PORT}", "--num-cpus=0", "--include-dashboard=false")
        nodes.enter_context(ray_node(inside("head"), FIRST_HOST, *head))
        for name, host in WORKERS.items():
            within = [*inside(name), "sh", "-c", OWN_FOLDERS, "sh"]
            nodes.enter_context(ray_node(within, host, f"--address={ADDRESS}", "--num-cpus=1"))
        yield


def megabytes(host: str) -> tuple[float, float]:
    """That the host has sent and received."""
    command = ["ip", "-n", namespace(host), "-json", "-stats", "link", "show", "eth0"]
    counts = json.loads(subprocess.check_output(command))[0]["stats64"]
    return counts["tx"]["bytes"] / 1e6, counts["rx"]["bytes"] / 1e6


def measure_bytes(folder: Path) -> None:
    for clients, first, last in ((5, 4, 24), (50, 2, 6)):
        run = RunFolder(folder / f"bytes-{clients}")
        job = ["model=resnet34", "algorithm=fedsgd", f"clients={clients}", f"rounds={last + 1}"]
        process, seen = on_head(folder, "run", *job, "max-test=16", "--out", run.path), []
        for number in (first, last):
            wait_until(lambda number=number, run=run: rounds_done(run) >= number)
            seen.append(megabytes("head"))
        finish(process)
        sent, got = ((after - before) / (last - first) for before, after in zip(*seen, strict=True))
        print(f"ResNet34, {clients} clients: the head sends {sent:.0f} MB a round, gets {got:.0f}.")


def run_a_study(folder: Path) -> None:
    (folder / "study.toml").write_text(STUDY)
    before = {name: megabytes(name)[0] for name in WORKERS}
    study = ["study", folder / "study.toml", "--jobs", 2, "--out"]
    finish(on_head(folder, *study, folder / "study"))
    flrsp(*study, folder / "study-here")
    for cell in (folder / "study/cells").iterdir():
        here = folder / "study-here/cells" / cell.name
        assert_same_model(RunFolder(cell / "run"), RunFolder(here / "run"))
    uploaded = {name: round(megabytes(name)[0] - before[name]) for name in WORKERS}
    print(f"Each cell of a study has the model of one machine. The workers sent {uploaded} MB.")


def lose_a_worker(folder: Path) -> None:
    write_partitions([folder / "images"], {"max-train": 1000, "max-test": 100})
    model = shutil.copy(PLUGINS / "resnet20.py", folder)
    job = [f"dataset={folder / 'images'}", f"model={model}:resnet20", "capture-rounds=1,10"]
    here, there = RunFolder(folder / "here"), RunFolder(folder / "there")
    flrsp("run", *job, "--out", here.path)
    process = on_head(folder, "run", *job, "--out", there.path)
    wait_until(lambda: rounds_done(there) >= 3)
    ip("two", "link set eth0 down")
    finished = there.metrics()[0]
    finish(process)
    assert "A simulation worker died" in there.log.read_text()
    assert there.metrics()[0][: len(finished)] == finished, "a finished round was done again"
    assert_same_model(here, there)
    torch.testing.assert_close(truth_of(there), truth_of(here), rtol=0, atol=0)
    print("With a worker cut off after round 3, the model and the truth are those of one machine.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/tmp") as work, cluster():
        for trial in (measure_bytes, run_a_study, lose_a_worker):
            trial(Path(work))
