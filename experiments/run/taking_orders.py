"""The ServerApp's side of a launched simulation. It imports little, so that Ray starts early."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout, suppress
from logging import ERROR, StreamHandler, getLogger
from multiprocessing.connection import Client
from pathlib import Path
from typing import TYPE_CHECKING

import ray
from flwr.common import log
from flwr.superlink.grid import InMemoryGrid

from flrsp.config.settings import Settings
from flrsp.errors import FlrspError
from flrsp.experiments.run.orders import Opening
from flrsp.experiments.runtime.dispatch import engine
from flrsp.experiments.runtime.workers import Workers
from flrsp.memory import importing_quickly
from flrsp.storage.files import writing
from flrsp.storage.run_folder import RunFolder

if TYPE_CHECKING:
    from flrsp.experiments.run.simulation import Simulation


def take_orders(grid: InMemoryGrid, opening: Opening) -> None:
    """Train each run that the launcher names, until it has gone."""
    with closing(Client(opening.socket)) as launcher, suppress(EOFError):
        try:
            simulation = _start(grid, opening)
        except Exception as error:  # Ray raises many unrelated types
            while launcher.recv_bytes():
                launcher.send_bytes(f"Ray did not start: {error}".encode())
        while True:
            run = RunFolder(Path(os.fsdecode(launcher.recv_bytes())))
            launcher.send_bytes(_train(simulation, run).encode(errors="replace"))


def _start(grid: InMemoryGrid, opening: Opening) -> "Simulation":
    ray.init(opening.ray or "local", include_dashboard=False)
    with importing_quickly():
        from flrsp.experiments.runtime.resources import Sizing

        sizing, workers = Sizing(bool(opening.ray), opening.jobs), Workers()
        workers.hire(sizing.resources(Settings.parse(opening.likely), model_values=0).crew)
        from flrsp.experiments.run.simulation import Simulation

    return Simulation(grid, engine(), workers, sizing)


def _train(simulation: "Simulation", run: RunFolder) -> str:
    """Why it failed, or nothing."""
    try:
        with _logging_to(run.log):
            simulation.train(run)
    except Exception as error:
        return str(error) if isinstance(error, FlrspError) else repr(error)
    return ""


@contextmanager
def _logging_to(file: Path) -> Iterator[None]:
    """Flower's lines, and what Ray prints for the workers."""
    with writing(file):
        stream = file.open("a", encoding="utf-8", errors="backslashreplace", buffering=1)
    handler = StreamHandler(stream)
    handler.setLevel("INFO")
    getLogger("flwr").addHandler(handler)
    try:
        with redirect_stdout(stream), redirect_stderr(stream):
            yield
    except Exception:
        log(ERROR, "The run failed.", exc_info=True)
        raise
    finally:
        getLogger("flwr").removeHandler(handler)
        with suppress(OSError):  # a full disk is reported already
            stream.close()
