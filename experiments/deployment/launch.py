"""Starting a run on the server that `flrsp serve` runs on this host."""

import time
from contextlib import suppress

from flrsp.config.settings import Settings
from flrsp.errors import BadInputError, FlrspError, nearest
from flrsp.experiments.deployment.server import require_running, running_server
from flrsp.experiments.run.following import LOOK_SECONDS, OnRound, OnWaiting, follow
from flrsp.experiments.runtime.bundle import stage_app
from flrsp.experiments.runtime.superlink import SuperLink
from flrsp.storage.run_folder import RunFolder
from flrsp.storage.server_folder import ServerFolder


def require_sites(server: ServerFolder, settings: Settings) -> None:
    require_running(server)
    known = server.site_keys()
    if unknown := [name for name in settings.sites if name not in known]:
        raise BadInputError(f"sites: there is no '{unknown[0]}'. {nearest(unknown[0], known)}")


def launch_on_sites(
    server: ServerFolder,
    run: RunFolder,
    on_round: OnRound,
    on_waiting: OnWaiting = lambda causes: None,
) -> None:
    run.write_waiting({})
    server.note_run(run.path)
    with running_server(server) as link:
        config = {"out": str(run.path), "resume": True, "server": str(server.path)}
        run_id = link.submit(stage_app(link.home / "app"), config)
        try:
            _follow(link, run_id, run, on_round, on_waiting)
        except KeyboardInterrupt:
            link.flwr("stop", run_id)  # a server outlives this command, and so would the run
            raise
        finally:
            with suppress(OSError), run.log.open("ab") as log:  # a full disk is reported already
                log.write(link.log.read_bytes())


def _follow(
    link: SuperLink, run_id: str, run: RunFolder, on_round: OnRound, on_waiting: OnWaiting
) -> None:
    """Until the run has finished, or raise why it has not."""
    with link.following(run_id) as follower:

        def wait_for_end() -> bool:
            time.sleep(LOOK_SECONDS)
            return run.report.exists() or follower.poll() is not None

        follow(run, wait_for_end, on_round, on_waiting)
    if not run.report.exists():
        raise FlrspError(f"{link.failure(run_id)}\nFlower's log is {run.log}.")
