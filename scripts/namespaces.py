"""Run a sealed deployment with each party in its own network namespace, and break it on purpose.

Needs root, iproute2 and nginx, and takes about six minutes. From the repository's root:

    .venv/bin/python -m scripts.namespaces
"""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import psutil

from flrsp.experiments.runtime.bundle import stage_app
from flrsp.experiments.runtime.environment import private_home
from flrsp.sealing.history import SUMS_KEPT
from flrsp.storage.run_folder import Row, RunFolder
from scripts.network import FIRST_HOST, ip, make_network, namespace
from tests.support.processes import SCRIPTS, flrsp, rounds_done, wait_until, words
from tests.support.sites import ON_SITES, equip, model_at

SITES = ("0", "1", "2")
SERVER, TIMEOUT = FIRST_HOST, 20
ROUNDS = 100
"""The faults take about 30 of them."""
Process = subprocess.Popen[bytes]


class Trial:
    def __init__(self, folder: Path, cleanup: ExitStack):
        self.folder, self.cleanup, self.run = folder, cleanup, RunFolder(folder / "run")
        self.kit, self.seen = folder / "kit", list[Row]()
        flrsp("deploy", "--host", SERVER, "--out", self.kit, *(f"--site={site}" for site in SITES))
        self.sites = equip(self.kit, SITES)

    def start(self, host: str, log: str, *arguments: object) -> Process:
        command = ["ip", "netns", "exec", namespace(host), str(SCRIPTS / "flrsp")]
        own = os.environ | {
            "FLRSP_CACHE": str(self.folder / f"cache-{host}"),
            "OMP_NUM_THREADS": "1",
        }
        with (self.folder / f"{log}.log").open("ab") as output:
            process = subprocess.Popen(
                [*command, *map(str, arguments)], stdout=output, stderr=output, env=own
            )
        self.cleanup.callback(process.kill)
        return process

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text()

    def serve(self) -> Process:
        (self.folder / "server.log").write_text("")
        process = self.start("server", "server", "serve", self.kit / "server")
        wait_until(lambda: "Serving" in self.log("server"))
        return process

    def join(self, site: str) -> Process:
        return self.start(site, site, "join", self.kit / "sites" / site)

    def control(self, *arguments: object) -> Process:
        return self.start("server", "run", *arguments, "--server", self.kit / "server")

    def expect(self, what: str, holds: Callable[[Row], bool]) -> None:
        """Wait for a new round for which `holds`, and check that no earlier one has changed."""
        before = rounds_done(self.run)
        wait_until(lambda: rounds_done(self.run) > before and holds(self.run.metrics()[0][-1]), 300)
        rows = self.run.metrics()[0]
        assert rows[: len(self.seen)] == self.seen, "a finished round was lost"
        assert [row["round"] for row in rows] == list(range(1, len(rows) + 1))
        self.seen = rows
        print(
            f"{what}: round {len(rows)}, {rows[-1]['clients']} sites", rows[-1].get("left_out", "")
        )

    def submit_from_site(self, port: int) -> str:
        with private_home() as (home, environment):
            (home / "flwr").mkdir()
            (home / "flwr/config.toml").write_text(
                f'[superlink]\ndefault = "s"\n[superlink.s]\naddress = "{SERVER}:{port}"\n'
                f'root-certificates = "{self.kit / "sites/0/ca.crt"}"\n'
            )
            command = [
                "ip",
                "netns",
                "exec",
                namespace("0"),
                "flwr",
                "run",
                str(stage_app(home / "app")),
            ]
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode != 0, done.stdout
        return " ".join(re.findall(r"[\w'.:/-]+", done.stdout + done.stderr))[:120]


def worker_of(site: Process) -> psutil.Process:
    """Its keeper has the same words in its command, and comes first."""
    family = psutil.Process(site.pid).children(recursive=True)
    return [member for member in family if "deployment.worker" in " ".join(member.cmdline())][-1]


def pull_the_plug(site: Process) -> None:
    """Kill all of a site's processes at once, so that none says goodbye."""
    parent = psutil.Process(site.pid)
    family = [parent, *parent.children(recursive=True)]
    for member in family:
        member.suspend()
    for member in family:
        member.kill()
    site.wait()


def everyone(row: Row) -> bool:
    return bool(row["clients"] == len(SITES))


def without(site: str) -> Callable[[Row], bool]:
    return lambda row: site in row.get("left_out", {})


def break_things(trial: Trial) -> None:
    server, sites = trial.serve(), {site: trial.join(site) for site in SITES}
    for port in (9092, 9093):
        print(
            f"A run submitted from a site to port {port} is refused:", trial.submit_from_site(port)
        )
    settings = ON_SITES | {"rounds": ROUNDS, "eval-every": ROUNDS, "round-timeout": TIMEOUT}
    run = trial.control("run", *words(settings), "--out", trial.run.path)
    trial.expect("All well", everyone)

    pull_the_plug(sites["2"])
    trial.expect("Site 2 killed mid-round", without("2"))
    sites["2"] = trial.join("2")
    trial.expect("Site 2 restarted", everyone)

    worker = worker_of(sites["1"])
    worker.suspend()  # the site stays online, but does not answer
    trial.expect("Site 1 slower than the timeout", without("1"))
    worker.resume()
    trial.expect("Site 1 caught up", everyone)

    ip("switch", "link set to-0 down")
    trial.expect("Site 0's link cut", without("0"))
    ip("switch", "link set to-0 up")
    trial.expect("Site 0's link restored", everyone)

    sites["1"].terminate()
    assert sites["1"].wait(60) == 0
    away = rounds_done(trial.run) + SUMS_KEPT + 1
    trial.expect("Site 1 stopped for longer than sums are kept", lambda row: row["round"] > away)
    shutil.rmtree(trial.sites["1"].path / "jobs")
    sites["1"] = trial.join("1")
    trial.expect("Site 1 back without its state", everyone)

    server.kill()
    assert run.wait(120) == 1
    server = trial.serve()
    run = trial.control("resume", trial.run.path)
    trial.expect("Server killed and run resumed", everyone)

    for site in "12":
        sites[site].terminate()
    assert run.wait(300) == 1
    print("Two sites left:", trial.log("run").rpartition("Error: ")[2].strip())
    assert "below the quorum" in trial.log("run")
    sites |= {site: trial.join(site) for site in "12"}
    run = trial.control("resume", trial.run.path)
    trial.expect("Sites back and run resumed", everyone)

    assert run.wait(900) == 0
    first, *others = (model_at(folder) for folder in trial.sites.values())
    assert all(other[name].equal(first[name]) for other in others for name in first)
    print(f"After {rounds_done(trial.run)} rounds, every site has the same model.")


if __name__ == "__main__":
    with ExitStack() as stack:
        work = Path(tempfile.mkdtemp(prefix="flrsp-trial-"))
        print(f"Logs are in {work}")
        make_network(("server", *SITES), stack)
        break_things(Trial(work, stack))
    print("Every fault was survived.")
