"""`flrsp run`, `resume` and `settings`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flrsp.config.settings import Settings
from flrsp.errors import BadInputError
from flrsp.storage.run_folder import RunFolder
from flrsp_app.commands.arguments import Out, Run, Words, read_settings
from flrsp_app.console import console, errors, round_progress

if TYPE_CHECKING:
    from flrsp.experiments.run.preparation import Prepared

Server = Annotated[
    Path | None, typer.Option(help="The server's folder from `flrsp deploy`, with dataset=sites.")
]


def run(out: Out, words: Words = None, server: Server = None) -> None:
    """Simulate a federation through `flwr run`, or train on deployed sites."""
    settings, folder = read_settings(words), RunFolder(out.expanduser().resolve())
    folder.require_unused()
    _require_fitting(settings, server)
    with console.status("Preparing the data and the model"):
        from flrsp.experiments.run.preparation import start_run

        prepared = start_run(settings, folder)
    _train(folder, prepared, server)


def resume(run: Run, server: Server = None) -> None:
    """Continue a stopped run from its checkpoint."""
    folder = RunFolder(run.expanduser().resolve())
    settings = folder.settings()
    if folder.report.exists():
        console.print(f"This run has finished. Report: {folder.report}")
        return
    _require_fitting(settings, server)
    from flrsp.experiments.run.federation import exclusive
    from flrsp.experiments.run.preparation import reopen_run

    with exclusive(folder):
        prepared = reopen_run(folder)
    _train(folder, prepared, server)


def _require_fitting(settings: Settings, server: Path | None) -> None:
    if settings.on_sites != bool(server):
        raise BadInputError("dataset=sites and --server FOLDER go together.")
    if server:
        from flrsp.experiments.deployment.server import require_running

        require_running(server)


def _train(folder: RunFolder, prepared: "Prepared", server: Path | None) -> None:
    from flrsp.experiments.deployment.server import running_server
    from flrsp.experiments.run.launcher import launch, simulate

    facts = folder.facts()
    if facts.get("held_out"):
        console.print(f"No test split: {facts['test_images']} images are held out, by the seed.")
    if empty := facts.get("client_images", []).count(0):
        console.print(f"{empty} of the clients got no images and will not train.")
    try:
        with round_progress(prepared.plan.settings.rounds) as on_round:
            if server:
                with running_server(server.resolve()) as link:
                    launch(link, folder, on_round)
            else:
                simulate(folder, prepared, on_round)
    except KeyboardInterrupt:
        errors.print(f"Stopped. To continue: flrsp resume {folder.path}")
        raise typer.Exit(130) from None
    console.print(f"Model:  {folder.model}\nReport: {folder.report}")


def settings() -> None:
    """List every setting with its default and meaning, as a Markdown table."""
    console.print(Settings.table())
