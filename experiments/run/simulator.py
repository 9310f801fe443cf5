"""The launcher's side of a simulation: one `flwr run` that trains run after run."""

import os
import socket
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from multiprocessing.connection import Connection

from flrsp.config.settings import Settings
from flrsp.errors import FlrspError
from flrsp.experiments.run.following import LOOK_SECONDS, OnRound, OnWaiting, follow
from flrsp.experiments.run.orders import SIZING_KEYS, Opening
from flrsp.experiments.runtime.bundle import flower_table, stage_app
from flrsp.experiments.runtime.processes import START_SECONDS
from flrsp.experiments.runtime.superlink import SuperLink, private_superlink
from flrsp.memory import REUSE_MEMORY
from flrsp.storage.run_folder import RunFolder

QUICK_START = {"FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.2"}
"""Seconds between Flower's looks for a run to start. Its default is 1."""


class Simulator:
    """Flower starts in the background as soon as this is made, and ends with `close`."""

    def __init__(
        self,
        likely: Settings,
        ray: str | None = None,
        jobs: int = 1,
        components: Mapping[str, str] | None = None,
    ):
        """It has `likely.clients` nodes, and takes any run that has no more."""
        self.has_ended = False
        self._connection: Connection | None = None
        self._cleanup = cleanup = ExitStack()
        background = cleanup.enter_context(ThreadPoolExecutor(1))
        self._link = link = cleanup.enter_context(private_superlink(_environment()))
        self._listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind(str(link.home / "orders"))
        self._listener.listen()
        sizing = {key: value for key, value in likely.values().items() if key in SIZING_KEYS}
        opening = Opening(socket=self._listener.getsockname(), likely=sizing, ray=ray, jobs=jobs)
        self._submitted = background.submit(_submit, link, opening, components or {})

    def train(
        self,
        run: RunFolder,
        on_round: OnRound = lambda row: None,
        on_waiting: OnWaiting = lambda causes: None,
    ) -> None:
        """Train a prepared run to its end, from its checkpoint if it has one."""
        try:
            connection = self._connection = self._connection or self._accept()
            connection.send_bytes(os.fsencode(run.path))
            follow(run, lambda: connection.poll(LOOK_SECONDS), on_round, on_waiting)
            error = connection.recv_bytes().decode(errors="replace")
        except (EOFError, ConnectionError):
            self.close()
            error = "Flower's simulation has ended by itself. Memory may be short."
        except BaseException:  # the run would go on, and the next one get its answer
            self.close()
            raise
        if error:
            raise FlrspError(f"{error}\nFlower's log is {run.log}.")

    def close(self) -> None:
        self.has_ended = True
        self._cleanup.close()

    def _accept(self) -> Connection:
        run_id = self._submitted.result()
        self._listener.settimeout(START_SECONDS)
        try:
            accepted, _ = self._listener.accept()
        except TimeoutError:
            raise FlrspError(f"Flower did not start: {self._link.failure(run_id)}") from None
        return self._cleanup.enter_context(Connection(accepted.detach()))


def _environment() -> dict[str, str]:
    threads = {key: os.environ[key] for key in ("OMP_NUM_THREADS",) if key in os.environ}
    return REUSE_MEMORY | QUICK_START | threads


def _submit(link: SuperLink, opening: Opening, components: Mapping[str, str]) -> str:
    table = flower_table()
    table["components"] |= components
    nodes = f"num-supernodes={opening.likely['clients']}"
    return link.submit(stage_app(link.home / "app", table), {"launcher": opening.to_json()}, nodes)
