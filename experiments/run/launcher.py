"""Starting a run through the real `flwr run`."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from flrsp.errors import FlrspError, WorkerLostError
from flrsp.experiments.run.preparation import Prepared
from flrsp.experiments.runtime.bundle import flower_table, stage_app
from flrsp.experiments.runtime.resources import Resources, size_clients
from flrsp.experiments.runtime.superlink import SuperLink, private_superlink
from flrsp.memory import REUSE_MEMORY
from flrsp.storage.run_folder import Row, RunFolder

OnRound = Callable[[Row], None]
OnWaiting = Callable[[dict[str, str]], None]
RESTARTS = 2
"""In one round. A worker that keeps dying lacks memory, and starting again will not help."""


@contextmanager
def simulating(prepared: Prepared) -> Iterator[tuple[SuperLink, Resources]]:
    """A private SuperLink, and the resources that fit this machine."""
    with private_superlink(REUSE_MEMORY) as link:
        yield link, size_clients(prepared.settings, prepared.layout.size)


def simulate(run: RunFolder, prepared: Prepared, on_round: OnRound = lambda row: None) -> None:
    """Train a prepared run to its end, from its checkpoint if it has one.

    Flower keeps a dead worker in its pool, so after one dies the whole simulation starts again.
    """
    lost_in: list[int] = []
    while True:
        try:
            with simulating(prepared) as (link, resources):
                config = {"cores": str(resources.cores)}
                launch(link, run, on_round, config, resources.federation_config)
            return
        except WorkerLostError:
            lost_in.append(len(run.metrics()[0]))
            if lost_in.count(lost_in[-1]) > RESTARTS:
                raise


def launch(
    link: SuperLink,
    run: RunFolder,
    on_round: OnRound,
    config: Mapping[str, Any] | None = None,
    federation: str = "",
    components: Mapping[str, str] | None = None,
    on_waiting: OnWaiting = lambda causes: None,
) -> None:
    table = flower_table()
    table["components"] |= components or {}
    app = stage_app(link.home / "app", table)
    run_id = link.submit(app, {"out": str(run.path), "resume": True, **(config or {})}, federation)
    try:
        _follow(link, run_id, run, on_round, on_waiting)
    except KeyboardInterrupt:
        if not federation:  # a server outlives this command, and so would the run
            link.flwr("stop", run_id)
        raise
    finally:
        with suppress(OSError), run.log.open("ab") as log:  # a full disk is reported already
            log.write(link.log.read_bytes())


def _follow(
    link: SuperLink, run_id: str, run: RunFolder, on_round: OnRound, on_waiting: OnWaiting
) -> None:
    """Pass on each round's metrics until the run has finished, or raise why it has not."""
    offset, known_file, ended = 0, None, False
    with link.following(run_id) as follower:
        while not ended:
            time.sleep(0.1)
            ended = run.report.exists() or follower.poll() is not None
            current_file = run.metrics_file.stat().st_ino
            if current_file != known_file:  # a resume has replaced it
                offset, known_file = 0, current_file
            rows, offset = run.metrics(offset)
            for row in rows:
                on_round(row)
            on_waiting(run.waiting())
    if not run.report.exists():
        cause = link.failure(run_id)
        if WorkerLostError.OPENING in cause:
            raise WorkerLostError(f"Flower's log is {run.log}.")
        raise FlrspError(f"{cause}\nFlower's log is {run.log}.")
