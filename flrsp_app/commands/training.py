"""`flrsp run`, `resume` and `settings`."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flrsp.config.files import read_words
from flrsp.config.settings import Settings
from flrsp.errors import DIVERGED, BadInputError, FlrspError, SealError, shell_command
from flrsp.experiments.run.following import OnRound, OnWaiting
from flrsp.experiments.runtime.cluster import require_cluster
from flrsp.memory import importing_quickly
from flrsp.storage.run_folder import RunFolder
from flrsp.storage.server_folder import ServerFolder
from flrsp_app.cli import INTERRUPTED
from flrsp_app.commands.arguments import Out, Ray, Run, Words, read_settings
from flrsp_app.console import complain, console, round_progress, say, waiting_notes

if TYPE_CHECKING:
    from flrsp.experiments.run.preparation import Prepared

Server = Annotated[
    Path | None, typer.Option(help="The server's folder from `flrsp deploy`, with dataset=sites.")
]
Train = Callable[[RunFolder, OnRound, OnWaiting], None]


def run(out: Out, words: Words = None, server: Server = None, ray: Ray = None) -> None:
    """Simulate a federation through `flwr run`, or train on deployed sites."""
    settings = read_settings(words, _registered_sites(server, words))
    folder = RunFolder(out.expanduser().resolve())
    folder.require_unused()
    with _federation(settings, server, ray) as train:
        with console.status("Preparing the data and the model"):
            with importing_quickly():
                from flrsp.experiments.run.start import start_run

            prepared = start_run(settings, folder)
        _train(folder, prepared, train, _options(server, ray))


def resume(
    run: Run,
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[rounds=N]", help="A longer run; under DP also its dp-epsilon."),
    ] = None,
    server: Server = None,
    ray: Ray = None,
) -> None:
    """Continue a stopped run from its checkpoint, or lengthen an unsealed simulation."""
    folder = RunFolder(run.expanduser().resolve())
    settings = folder.settings()
    if words:
        with importing_quickly():
            from flrsp.experiments.run.lengthening import lengthen

        with folder.exclusive():
            lengthen(folder, read_words(words))
    if folder.report.exists():
        say(f"This run has finished. Report: {folder.report}")
        return
    with _federation(settings, server, ray) as train:
        with importing_quickly():
            from flrsp.experiments.run.start import reopen_run

        with folder.exclusive():
            prepared = reopen_run(folder)
        _train(folder, prepared, train, _options(server, ray))


def _registered_sites(server: Path | None, words: list[str] | None) -> dict[str, int]:
    """Unless told otherwise, a run waits for every site that the server knows."""
    count = len(ServerFolder(server).site_keys()) if server else 0
    return {"clients": count} if count and not read_words(words or []).get("sites") else {}


@contextmanager
def _federation(settings: Settings, server: Path | None, ray: str | None) -> Iterator[Train]:
    """A simulation starts at once, while the run is being prepared."""
    if settings.on_sites != bool(server):
        raise BadInputError("dataset=sites and --server FOLDER go together.")
    if server and ray:
        raise BadInputError("--ray is for simulations. Sites train on their own hosts.")
    if server:
        from flrsp.experiments.deployment.launch import launch_on_sites, require_sites

        folder = ServerFolder(server.resolve())
        require_sites(folder, settings)
        yield partial(launch_on_sites, folder)
        return
    from flrsp.experiments.run.simulator import Simulator

    if ray:
        require_cluster(ray)
    with closing(Simulator(settings, ray)) as simulator:
        yield simulator.train


def _options(server: Path | None, ray: str | None) -> list[object]:
    if server:
        return ["--server", server.resolve()]
    return ["--ray", ray] if ray else []


def _train(folder: RunFolder, prepared: "Prepared", train: Train, options: list[object]) -> None:
    facts = folder.facts()
    for note in prepared.notes:
        say(note)
    if empty := (facts.client_images or ()).count(0):
        say(f"{empty} of the clients got no images and will not train.")
    to_continue = f"To continue: {shell_command('flrsp', 'resume', folder.path, *options)}"
    try:
        with round_progress(prepared.settings.rounds) as on_round:
            train(folder, on_round, waiting_notes())
    except KeyboardInterrupt:
        complain(f"Stopped. {to_continue}")
        raise typer.Exit(INTERRUPTED) from None
    except FlrspError as error:
        if DIVERGED in str(error) or SealError.OPENING in str(error):  # resuming cannot help
            raise
        raise FlrspError(f"{error}\n{to_continue}") from error
    if folder.model.exists():
        say(f"Model:  {folder.model}")
        if folder.best_model.exists():
            say(f"Best:   {folder.best_model}")
    else:
        say("Model:  at each site, under models/. A site can also read it here with `flrsp open`.")
    say(f"Report: {folder.report}")


def settings() -> None:
    """List every setting with its default and meaning, as a Markdown table."""
    say(Settings.table())
