"""A process that runs a study's cells one after another, on one running federation."""

import os
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

import torch

from flrsp.config.settings import Settings
from flrsp.experiments.run.simulator import Simulator
from flrsp.memory import reuse_memory


@dataclass
class Lane:
    likely: Settings
    """Those of the cell with the most clients."""
    threads: int
    ray: str | None
    jobs: int
    _simulator: Simulator | None = None

    def work(self, study: Connection) -> None:
        """Take cells from the study's process, and answer when each has ended."""
        reuse_memory()
        torch.set_num_threads(self.threads)
        os.environ["OMP_NUM_THREADS"] = str(self.threads)
        with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):  # the study says so itself
            while True:
                study.recv().execute(self._running)
                study.send(None)
        if self._simulator:
            self._simulator.close()

    def _running(self) -> Simulator:
        if not self._simulator or self._simulator.has_ended:
            self._simulator = Simulator(self.likely, self.ray, self.jobs)
        return self._simulator
