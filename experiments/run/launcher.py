"""Starting a run through the real `flwr run`."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from flrsp.errors import FlrspError
from flrsp.experiments.run.preparation import Prepared
from flrsp.experiments.runtime.bundle import stage_app
from flrsp.experiments.runtime.resources import size_clients
from flrsp.experiments.runtime.superlink import SuperLink, private_superlink
from flrsp.memory import REUSE_MEMORY
from flrsp.storage.run_folder import Row, RunFolder

OnRound = Callable[[Row], None]


@contextmanager
def simulating(prepared: Prepared) -> Iterator[tuple[SuperLink, str]]:
    """A private SuperLink, and the federation config that fits this machine."""
    resources = size_clients(prepared.plan.settings, prepared.layout.size)
    with private_superlink(REUSE_MEMORY | resources.environment) as link:
        yield link, resources.federation_config


def simulate(run: RunFolder, prepared: Prepared, on_round: OnRound = lambda row: None) -> None:
    """Train a prepared run to its end, from its checkpoint if it has one."""
    with simulating(prepared) as (link, federation):
        launch(link, run, on_round, federation)


def launch(link: SuperLink, run: RunFolder, on_round: OnRound, federation: str = "") -> None:
    config = {"out": str(run.path), "resume": True}
    run_id = link.submit(stage_app(link.home / "flrsp"), config, federation)
    try:
        follow(link, run_id, run, on_round)
    except KeyboardInterrupt:
        if not federation:  # a server outlives this command, and so would the run
            link.flwr("stop", run_id)
        raise
    finally:
        with suppress(OSError), run.log.open("ab") as log:  # a full disk is reported already
            log.write(link.log.read_bytes())


def follow(link: SuperLink, run_id: str, run: RunFolder, on_round: OnRound) -> None:
    """Pass on each round's metrics until the run has finished, or raise why it has not."""
    offset, file_id, ended = 0, None, False
    with link.following(run_id) as follower:
        while not ended:
            time.sleep(0.1)
            ended = run.report.exists() or follower.poll() is not None
            if file_id != (file_id := run.metrics_file.stat().st_ino):
                offset = 0  # a resume has replaced the file
            rows, offset = run.metrics(offset)
            for row in rows:
                on_round(row)
    if not run.report.exists():
        raise FlrspError(
            f"{link.failure(run_id)}\nFlower's log is {run.log}. "
            f"To continue: flrsp resume {run.path}"
        )
