"""The list of commands, and how their failures end."""

import os
import sys
from importlib.metadata import version as installed_version
from typing import Annotated

import loky
import typer

from flrsp.errors import FlrspError
from flrsp.memory import reuse_memory
from flrsp_app.commands import at_site, auditing, deploying, measuring, training, using
from flrsp_app.console import complain, say

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    using.data,
    training.run,
    training.resume,
    using.predict,
    using.export,
    training.settings,
    auditing.audit,
    auditing.check,
    measuring.study,
    measuring.bench,
    deploying.deploy,
    deploying.serve,
    deploying.status,
    at_site.secret,
    at_site.join,
    at_site.approve,
):
    app.command()(command)
app.command("open")(at_site.open_run)


@app.callback(invoke_without_command=True)
def options(
    version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False,
) -> None:
    """Federated learning that can show what it leaks."""
    if version:
        say(f"flrsp {installed_version('flrsp')}")
        raise typer.Exit


def run_command() -> None:
    reuse_memory()
    # PyTorch would count the host's cores, and not those that a container may use.
    os.environ.setdefault("OMP_NUM_THREADS", str(loky.cpu_count(only_physical_cores=True)))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except FlrspError as error:
        complain(f"Error: {error}")
        sys.exit(error.exit_code)
    except Exception as error:
        # Python turns a Ctrl-C inside some steps of an import into another error.
        if isinstance(error.__cause__ or error.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise
