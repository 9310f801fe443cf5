"""A site's host: a SuperNode that comes back after it or the server has been away."""

import socket
import ssl
import time
from collections.abc import Callable
from pathlib import Path

import tomli_w

from flrsp.config.files import read_toml
from flrsp.config.site import Site
from flrsp.errors import BadInputError
from flrsp.experiments.deployment.kit import Address
from flrsp.experiments.runtime.environment import private_home
from flrsp.experiments.runtime.processes import free_port, kept

RETRY_SECONDS = 3


def read_site(folder: Path) -> Site:
    """The site's config, with paths that start at its folder made absolute."""
    site = Site.parse(read_toml(folder / "site.toml"))
    paths = {"data": site.data, "ledger": site.ledger or "dp-ledger.json"}
    site = site.but({k: str((folder / Path(v).expanduser()).resolve()) for k, v in paths.items()})
    if not Path(site.data).is_dir():
        raise BadInputError(f"There is no folder {site.data}. Set data in {folder / 'site.toml'}.")
    return site


def join(folder: Path, say: Callable[[str], None]) -> None:
    """Run until stopped."""
    address, site = Address.read(folder, "node.key"), read_site(folder)
    while True:
        _await_server(folder, address, say)
        with private_home() as (home, environment):
            (home / "node.toml").write_text(tomli_w.dumps(site.values()), encoding="utf-8")
            command = [
                *("flower-supernode", "--superlink", f"{address.host}:{address.port}"),
                *("--root-certificates", str(folder / "ca.crt")),
                *("--auth-supernode-private-key", str(folder / "node.key")),
                *("--host", "127.0.0.1", "--port", str(free_port())),
                *("--node-config", str(home / "node.toml")),
            ]
            with kept(command, home, environment) as node:
                node.wait()
        say(
            "The SuperNode stopped, and starts again. If the server keeps turning it away, either "
            "its key is not in the server's folder or the same site is running elsewhere."
        )
        time.sleep(RETRY_SECONDS)


def _await_server(folder: Path, address: Address, say: Callable[[str], None]) -> None:
    """Flower would retry a wrong certificate for ever, as if the server were only down."""
    context, told = ssl.create_default_context(cafile=folder / "ca.crt"), False
    while True:
        try:
            with socket.create_connection((address.host, address.port), timeout=10) as plain:
                context.wrap_socket(plain, server_hostname=address.host).close()
            return
        except ssl.SSLCertVerificationError as error:
            raise BadInputError(
                f"The certificate of {address.host} does not pass {folder / 'ca.crt'}: "
                f"{error.verify_message}."
            ) from error
        except OSError as error:
            if not told:
                say(f"Waiting for {address.host}:{address.port} ({error}).")
            told = True
            time.sleep(1)
