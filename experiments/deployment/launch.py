"""Starting a run on the server that `flrsp serve` runs on this host."""

from flrsp.config.settings import Settings
from flrsp.errors import BadInputError, nearest
from flrsp.experiments.deployment.server import require_running, running_server
from flrsp.experiments.run.launcher import OnRound, OnWaiting, launch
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
        launch(link, run, on_round, {"server": str(server.path)}, on_waiting=on_waiting)
