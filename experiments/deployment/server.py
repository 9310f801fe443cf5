"""The server's host: a SuperLink on loopback, behind the proxy."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from flrsp.errors import FlrspError, shell_command
from flrsp.experiments.deployment.kit import Address
from flrsp.experiments.deployment.proxy import proxy_command
from flrsp.experiments.runtime.environment import private_home
from flrsp.experiments.runtime.processes import await_port, is_listening, kept
from flrsp.experiments.runtime.superlink import SuperLink, connect


def _link(folder: Path, address: Address, home: Path, environment: dict[str, str]) -> SuperLink:
    return connect(home, environment, address.control_port, folder / "ca.crt")


def serve(folder: Path, on_ready: Callable[[str], None]) -> None:
    """Run until stopped. A run's state is in its own folder, so the SuperLink keeps none."""
    address, log = Address.read(folder, "server.key"), folder / "server.log"
    if is_listening(address.control_port):
        raise FlrspError(f"Port {address.control_port} is in use. Is the server already running?")
    command = [
        *("flower-superlink", "--enable-supernode-auth"),
        *("--host", "127.0.0.1", "--port", str(address.control_port)),
        *("--ssl-ca-certfile", str(folder / "ca.crt")),
        *("--ssl-certfile", str(folder / "server.pem")),
        *("--ssl-keyfile", str(folder / "server.key")),
    ]
    with private_home() as (home, environment):
        proxy_start = proxy_command(folder, address, home)
        with kept(command, home, environment, log) as superlink:
            await_port(address.control_port, superlink, log)
            keys = sorted(folder.glob("*.pub"))
            for key in keys:
                _link(folder, address, home, environment).flwr("supernode", "register", str(key))
            with kept(proxy_start, home, environment, log) as proxy:
                await_port(address.port, proxy, log, address.listen)
                on_ready(f"Serving {len(keys)} sites at {address.host}:{address.port}. Log: {log}")
                while superlink.poll() is None and proxy.poll() is None:
                    time.sleep(0.5)
    raise FlrspError(f"The SuperLink or the proxy stopped. See {log}.")


def require_running(folder: Path) -> Address:
    address = Address.read(folder, "server.key")
    if not is_listening(address.control_port):
        start = shell_command("flrsp", "serve", folder)
        raise FlrspError(f"No server runs on this host. Start it with: {start}")
    return address


@contextmanager
def running_server(folder: Path) -> Iterator[SuperLink]:
    """The control connection to the server that `flrsp serve` runs on this host."""
    address = require_running(folder)
    with private_home() as (home, environment):
        yield _link(folder, address, home, environment)
