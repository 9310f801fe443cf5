"""`flrsp deploy`, `serve` and `status`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from flrsp.errors import BadInputError, shell_command
from flrsp.storage.server_folder import ServerFolder
from flrsp_app.console import say

Names = list[str] | None


def deploy(
    out: Annotated[Path, typer.Option(help="A new folder, or the federation's to change it.")],
    host: Annotated[str | None, typer.Option(help="The server, as sites reach it.")] = None,
    site: Annotated[Names, typer.Option(help="A site's name; repeatable.")] = None,
    port: Annotated[int | None, typer.Option(help="For the sites. Default: 9092.")] = None,
    control_port: Annotated[int | None, typer.Option(help="On loopback. Default: 9093.")] = None,
    listen: Annotated[str | None, typer.Option(help="The interface. Default: all.")] = None,
    add: Annotated[Names, typer.Option(help="Add this site to an existing federation.")] = None,
    remove: Annotated[Names, typer.Option(help="Remove this site from it.")] = None,
) -> None:
    """Write certificates, keys and start commands for a server and its sites, or change them."""
    from flrsp.experiments.deployment.kit import Address, add_sites, remove_sites, write_kit

    given = {"host": host, "port": port, "control-port": control_port, "listen": listen}
    address = {key: value for key, value in given.items() if value is not None}
    if add or remove:
        if address or site:
            raise BadInputError("--add and --remove take only --out.")
        remove_sites(out, remove or [])
        add_sites(out, add or [])
    elif host and site:
        write_kit(out, Address.parse(address), site)
        say(f"On {host}: {shell_command('flrsp', 'serve', out / 'server')}")
    else:
        raise BadInputError("Give --host and --site for a new federation, or --add or --remove.")
    if remove:
        say("A removed site still has the secret. The others should make a new one for later runs.")
    if add or site:
        say(
            f"Give each new site its own folder from {out / 'sites'}, and delete that copy here.\n"
            "At each site: set data in site.toml, get secret.key from another site (the first one "
            "runs flrsp secret FOLDER), then flrsp join FOLDER"
        )


def serve(folder: Path) -> None:
    """Run a deployment's server until it is stopped."""
    from flrsp.experiments.deployment import server

    with suppress(KeyboardInterrupt):  # being stopped is how it ends
        server.serve(ServerFolder(folder.resolve()), say)


def status(folder: Annotated[Path, typer.Argument(help="The server's or a site's.")]) -> None:
    """Show who is connected, what is waiting and how far the runs are."""
    from flrsp.experiments.deployment.status import status_of

    for line in status_of(folder.resolve()):
        say(line)
