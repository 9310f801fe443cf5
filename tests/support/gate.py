"""Holding a run still after a round, so that a test can step in however quick the machine is."""

DEFENCE = """
import time
from pathlib import Path

def halve(draft, generator):
    metrics = Path({metrics!r})
    while Path({folder!r}, str(metrics.read_text().count("\\n"))).exists():
        time.sleep(0.1)
    return draft.with_trained(draft.trained / 2)
"""


class Gate:
    """Its `defence` waits when `run` has finished one of `rounds`, until that one is opened."""

    def __init__(self, run, rounds=()):
        self.folder = run.path.with_name(f"{run.path.name} gate")
        self.folder.mkdir()
        for number in rounds:
            (self.folder / str(number)).touch()
        source = DEFENCE.format(metrics=str(run.metrics_file), folder=str(self.folder))
        (self.folder / "gate.py").write_text(source, encoding="utf-8")
        self.defence = f"{self.folder}/gate.py:halve"

    def open(self, number):
        (self.folder / str(number)).unlink()
