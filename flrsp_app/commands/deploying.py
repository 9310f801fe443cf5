"""`flrsp deploy`, `serve` and `join`."""

from pathlib import Path
from typing import Annotated

import typer

from flrsp.errors import shell_command
from flrsp_app.commands.arguments import Out
from flrsp_app.console import say


def deploy(
    host: Annotated[str, typer.Option(help="The server's name or address, as sites reach it.")],
    site: Annotated[list[str], typer.Option(help="A site's name; repeatable.")],
    out: Out,
    port: Annotated[int | None, typer.Option(help="For the sites. Default: 9092.")] = None,
    control_port: Annotated[int | None, typer.Option(help="On loopback. Default: 9093.")] = None,
    listen: Annotated[str | None, typer.Option(help="The interface. Default: all.")] = None,
) -> None:
    """Write certificates, keys and start commands for a server and its sites."""
    from flrsp.experiments.deployment.kit import Address, write_kit

    given = {"host": host, "port": port, "control-port": control_port, "listen": listen}
    write_kit(out, Address.parse({k: v for k, v in given.items() if v is not None}), site)
    say(
        f"On {host}: {shell_command('flrsp', 'serve', out / 'server')}\n"
        f"Give each site its own folder from {out / 'sites'}, and delete that copy here.\n"
        "At each site: set data in site.toml, then flrsp join FOLDER"
    )


def serve(folder: Path) -> None:
    """Run a deployment's server until it is stopped."""
    from flrsp.experiments.deployment import server

    server.serve(folder.resolve(), say)


def join(folder: Path) -> None:
    """Run a deployment's site until it is stopped."""
    from flrsp.experiments.deployment import node

    node.join(folder.resolve(), say)
