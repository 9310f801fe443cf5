"""How long users wait before the work begins."""

import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

from flrsp.errors import FlrspError
from flrsp.experiments.bench.comparison import Comparison, timed
from flrsp.experiments.bench.workloads import Workload
from flrsp.storage.run_folder import RunFolder

FLRSP = [sys.executable, "-c", "from flrsp_app.cli import main; main()"]
SMALLEST_JOB = {"max-train": 10, "max-test": 10, "rounds": 1}
"""The default model and clients, with next to nothing to do."""
WORDS = [f"{key}={value}" for key, value in SMALLEST_JOB.items()]
REPEATS, CELLS = 3, 6


def startup(scratch: Path) -> Iterator[Comparison]:
    def run(*command: str) -> list[float]:
        return timed(partial(subprocess.run, command, capture_output=True), 5)

    flwr = run(sys.executable, "-c", "from flwr.cli.app import app; app()", "--help")
    yield Comparison("`flrsp --help`", run(*FLRSP, "--help"), "`flwr --help`", flwr)
    refused = run(*FLRSP, "run", "model=resnet43", "--out", str(scratch / "unused"))
    yield Comparison("A refused model name", refused, "`flwr --help`", flwr)
    job = Workload(scratch, SMALLEST_JOB | {"rounds": 2})
    stock = [_stock_start(job) for _ in range(REPEATS)]
    ours = [_our_start(RunFolder(scratch / f"run-{number}")) for number in range(REPEATS)]
    yield Comparison("From the command to round 1", ours, "stock Flower", stock)
    yield Comparison("A further cell of a study", _cells(scratch), "a stock start", stock)


def _stock_start(job: Workload) -> float:
    """Its workers start during round 1, so this is the end of that, less a usual round."""
    started = time.time()
    record = job.stock_record()
    return record["ends"][0] - record["seconds"][0] - started


def _our_start(run: RunFolder) -> float:
    started = time.time()
    _flrsp("run", *WORDS, "--out", str(run.path))
    return run.metrics_file.stat().st_mtime - run.metrics()[0][0]["seconds"] - started


def _cells(scratch: Path) -> list[float]:
    """From one cell's report to that of the next, with its round."""
    (scratch / "study.toml").write_text(f"seeds = {list(range(CELLS))}", encoding="utf-8")
    _flrsp("study", str(scratch / "study.toml"), *WORDS, "--out", str(scratch / "study"))
    ends = sorted(file.stat().st_mtime for file in scratch.glob("study/cells/*/run/report.html"))
    return [end - start for start, end in pairwise(ends)]


def _flrsp(*arguments: str) -> None:
    done = subprocess.run([*FLRSP, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise FlrspError(done.stderr)
