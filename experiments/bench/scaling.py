"""Benchmarks of many clients and many rounds, each against a smaller run of our own."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from flrsp.experiments.bench.comparison import Comparison
from flrsp.experiments.bench.workloads import Workload, seconds


@contextmanager
def _memory() -> Iterator[list[tuple[float, float]]]:
    """Samples of the time and the MB that all child processes hold, shared pages counted once."""
    samples: list[tuple[float, float]] = []
    over = threading.Event()

    def watch() -> None:
        while not over.wait(1):
            with suppress(psutil.Error):
                children = psutil.Process().children(recursive=True)
                held = sum(child.memory_full_info().pss for child in children)
                samples.append((time.monotonic(), round(held / 1e6)))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield samples
    finally:
        over.set()


def clients(scratch: Path) -> Iterator[Comparison]:
    each, peak = {}, {}
    for count, rounds in ((5, 40), (1000, 3)):
        changes = {"algorithm": "fedsgd", "batch-size": 2, "clients": count, "rounds": rounds}
        with _memory() as samples:
            rows = Workload(scratch, changes).ours()
        each[count] = [round_seconds / count for round_seconds in seconds(rows)]
        peak[count] = [max(mb for _, mb in samples)]
    yield Comparison("Time a client, 1,000 clients of ResNet18", each[1000], "5 clients", each[5])
    yield Comparison("Their peak memory", peak[1000], "5 clients", peak[5], "MB")


def long_run(scratch: Path) -> Iterator[Comparison]:
    changes = {"model": "test_resnet", "algorithm": "fedsgd", "batch-size": 8, "rounds": 2000}
    ended: dict[int, float] = {}
    with _memory() as samples:
        job = Workload(scratch, changes | {"eval-every": "", "max-test": ""})
        rows = job.ours(lambda row: ended.update({row["round"]: time.monotonic()}))
    early, late = (
        [mb for at, mb in samples if ended[n] <= at <= ended[n + 150]] for n in (100, 1800)
    )
    times = seconds(rows)
    yield Comparison("Round 1,801 to 2,000", times[-200:], "round 2 to 201", times[:200])
    yield Comparison("Memory near round 1,900", late, "near round 200", early, "MB")
    wall = ended[2000] - ended[1]
    yield Comparison(
        "2,000 rounds with checkpoints and evaluation", [wall], "the rounds alone", [sum(times)]
    )
