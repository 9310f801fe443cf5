"""The `flrsp` command."""

import signal
import sys

import typer

from flrsp.errors import FlrspError
from flrsp.memory import reuse_memory
from flrsp_app.commands import auditing, deploying, measuring, training
from flrsp_app.console import errors

app = typer.Typer(
    help="Federated learning that can show what it leaks.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    training.run,
    training.resume,
    training.settings,
    auditing.audit,
    auditing.check,
    measuring.study,
    measuring.bench,
    deploying.deploy,
    deploying.serve,
    deploying.join,
):
    app.command()(command)


def main() -> None:
    reuse_memory()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except FlrspError as error:
        errors.print(f"Error: {error}")
        sys.exit(error.exit_code)
