"""The `flrsp` command. Heavy imports wait until the input has been accepted."""

import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from experiments.audit.options import AuditOptions
from experiments.study.grid import read_study
from flrsp.errors import BadInputError, FlrspError
from flrsp.files import require_unused
from flrsp.memory import reuse_memory
from flrsp.model_names import require_known_model
from flrsp.run_folder import RunFolder
from flrsp.settings import Settings
from flrsp.settings_files import read_words
from flrsp_app.console import console, errors, progress_bar, round_progress

if TYPE_CHECKING:
    from experiments.audit.findings import Audit
    from experiments.preparation import Prepared

app = typer.Typer(
    help="Federated learning that can show what it leaks.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Words = Annotated[
    list[str] | None,
    typer.Argument(metavar="[FILE.toml] [KEY=VALUE ...]", help="See `flrsp settings`."),
]
Out = Annotated[Path, typer.Option(help="A new folder for the results.")]
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")]
Server = Annotated[
    Path | None, typer.Option(help="The server's folder from `flrsp deploy`, with dataset=sites.")
]
Budget = Annotated[
    float | None, typer.Option(help="Seconds for all attacks. Default: 30 for each update.")
]
Attacks = Annotated[
    list[str] | None,
    typer.Option(help="Run only this attack; repeatable. Default: all that apply."),
]


def _settings(words: list[str] | None, defaults: dict[str, int] | None = None) -> Settings:
    settings = Settings.parse((defaults or {}) | read_words(words or []))
    require_known_model(settings.model)
    return settings


@app.command()
def run(out: Out, words: Words = None, server: Server = None) -> None:
    """Simulate a federation through `flwr run`, or train on deployed sites."""
    settings, folder = _settings(words), RunFolder(out.expanduser().resolve())
    folder.require_unused()
    _require_fitting(settings, server)
    with console.status("Preparing the data and the model"):
        from experiments.preparation import start_run

        prepared = start_run(settings, folder)
    _train(folder, prepared, server)


@app.command()
def resume(run: Run, server: Server = None) -> None:
    """Continue a stopped run from its checkpoint."""
    folder = RunFolder(run.expanduser().resolve())
    settings = folder.settings()
    if folder.report.exists():
        console.print(f"This run has finished. Report: {folder.report}")
        return
    _require_fitting(settings, server)
    from experiments.federation import exclusive
    from experiments.preparation import reopen_run

    with exclusive(folder):
        prepared = reopen_run(folder)
    _train(folder, prepared, server)


def _require_fitting(settings: Settings, server: Path | None) -> None:
    if settings.on_sites != bool(server):
        raise BadInputError("dataset=sites and --server FOLDER go together.")
    if server:
        from experiments.deployment.server import require_running

        require_running(server)


def _train(folder: RunFolder, prepared: "Prepared", server: Path | None) -> None:
    from experiments.deployment.server import running_server
    from experiments.launcher import launch, simulate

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


@app.command()
def audit(
    run: Run,
    out: Out,
    budget: Budget = None,
    attack: Attacks = None,
    updates: Annotated[
        int | None, typer.Option(help="Only the first so many of each round.")
    ] = None,
) -> None:
    """Attack a run's captured updates. Exits 3 on a leak, and 4 if inconclusive."""
    options = AuditOptions.parse({"budget": budget, "attacks": attack or (), "updates": updates})
    require_unused(out)
    from experiments.audit.runs import audit_run

    with progress_bar("Auditing") as show:
        result = audit_run(RunFolder(run), out, options, show)
    _conclude(result, out)


@app.command()
def check(out: Out, words: Words = None, budget: Budget = None, attack: Attacks = None) -> None:
    """Audit the first update that a site would send from its `dataset`, with no server."""
    settings = _settings(words, {"clients": 1})
    options = AuditOptions.parse({"budget": budget, "attacks": attack or ()})
    require_unused(out)
    from experiments.audit.check import check_update

    with progress_bar("Training one round") as show:
        result = check_update(settings, out, options, show)
    _conclude(result, out)


@app.command()
def study(
    name: Annotated[str, typer.Argument(metavar="NAME|FILE.toml", help="A preset or a file.")],
    out: Annotated[Path, typer.Option(help="A folder; finished cells in it are skipped.")],
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE ...]", help="Override every cell.")
    ] = None,
    part: Annotated[list[str] | None, typer.Option(help="Only this part; repeatable.")] = None,
    jobs: Annotated[int, typer.Option(min=1, help="Cells to run at once.")] = 1,
) -> None:
    """Run a grid of settings and seeds, and write a CSV file and a report."""
    cells = read_study(name, read_words(words or []), part or [])
    from experiments.study.runner import run_study

    with progress_bar("Starting") as show:
        failures = run_study(cells, out.expanduser().resolve(), jobs, show)
    console.print(
        f"Table:  {out.resolve() / 'results.csv'}\nReport: {out.resolve() / 'report.html'}"
    )
    if failures:
        raise FlrspError(
            "\n".join([f"{len(failures)} cell(s) failed; run again to retry.", *failures])
        )


def _conclude(result: "Audit", out: Path) -> None:
    console.print(f"Verdict: {result.verdict}. {result.sentence}")
    console.print(f"Report: {out.resolve() / 'report.html'}")
    raise typer.Exit({"no-leak-found": 0, "leaks": 3, "inconclusive": 4}[result.verdict])


@app.command()
def deploy(
    host: Annotated[str, typer.Option(help="The server's name or address, as sites reach it.")],
    site: Annotated[list[str], typer.Option(help="A site's name; repeatable.")],
    out: Out,
    port: Annotated[int | None, typer.Option(help="For the sites. Default: 9092.")] = None,
    control_port: Annotated[int | None, typer.Option(help="On loopback. Default: 9093.")] = None,
    listen: Annotated[str | None, typer.Option(help="The interface. Default: all.")] = None,
) -> None:
    """Write certificates, keys and start commands for a server and its sites."""
    from experiments.deployment.kit import Address, write_kit

    given = {"host": host, "port": port, "control-port": control_port, "listen": listen}
    write_kit(out, Address.parse({k: v for k, v in given.items() if v is not None}), site)
    console.print(
        f"On {host}: flrsp serve {out / 'server'}\n"
        f"Give each site its own folder from {out / 'sites'}, and delete that copy here.\n"
        "At each site: set data in site.toml, then flrsp join FOLDER"
    )


@app.command()
def serve(folder: Path) -> None:
    """Run a deployment's server until it is stopped."""
    from experiments.deployment import server

    server.serve(folder.resolve(), console.print)


@app.command()
def join(folder: Path) -> None:
    """Run a deployment's site until it is stopped."""
    from experiments.deployment import node

    node.join(folder.resolve(), console.print)


@app.command()
def settings() -> None:
    """List every setting with its default and meaning, as a Markdown table."""
    console.print(Settings.table())


def main() -> None:
    reuse_memory()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except FlrspError as error:
        errors.print(f"Error: {error}")
        sys.exit(error.exit_code)
