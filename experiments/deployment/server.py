"""The server's host: a SuperLink on loopback, behind the proxy."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from flrsp.errors import FlrspError, shell_command
from flrsp.experiments.deployment.kit import Address
from flrsp.experiments.deployment.proxy import proxy_command
from flrsp.experiments.runtime.environment import private_home
from flrsp.experiments.runtime.processes import await_port, is_listening, kept
from flrsp.experiments.runtime.superlink import SuperLink, connect
from flrsp.memory import REUSE_MEMORY
from flrsp.storage.server_folder import ServerFolder

Say = Callable[[str], None]


def serve(folder: ServerFolder, say: Say) -> None:
    """Run until stopped. A run's state is in its own folder, so the SuperLink keeps none."""
    address, log = Address.read(folder.path, "server.key"), folder.log
    if is_listening(address.control_port):
        raise FlrspError(f"Port {address.control_port} is in use. Is the server already running?")
    command = [
        *("flower-superlink", "--enable-supernode-auth"),
        *("--host", "127.0.0.1", "--port", str(address.control_port)),
        *("--ssl-ca-certfile", str(folder.authority)),
        *("--ssl-certfile", str(folder.certificate)),
        *("--ssl-keyfile", str(folder.key)),
    ]
    with private_home() as (home, environment):
        proxy_start = proxy_command(folder.path, address, home)
        with kept(command, home, environment | REUSE_MEMORY, log) as superlink:
            await_port(address.control_port, superlink, log)
            link = connect(home, environment, address.control_port, folder.authority)
            register = _Register(folder, link, say)
            register.follow_folder()
            with kept(proxy_start, home, environment, log) as proxy:
                await_port(address.port, proxy, log, address.listen)
                sites = len(folder.nodes())
                say(f"Serving {sites} sites at {address.host}:{address.port}. Log: {log}")
                while superlink.poll() is None and proxy.poll() is None:
                    time.sleep(0.5)
                    register.follow_folder()
    raise FlrspError(f"The SuperLink or the proxy stopped. See {log}.")


class _Register:
    """Keeps the SuperLink's nodes the same as the keys in the server's folder."""

    def __init__(self, folder: ServerFolder, link: SuperLink, say: Say):
        self.folder, self.link, self.say = folder, link, say
        self._nodes: dict[tuple[str, bytes], int | None] = {}
        """By name and key. None stands for a key that Flower refused."""
        folder.write_nodes({})

    def follow_folder(self) -> None:
        keys: dict[tuple[str, bytes], Path] = {}
        for name, file in self.folder.site_keys().items():
            with suppress(FileNotFoundError):  # removed just now
                keys[name, file.read_bytes()] = file
        for site in self._nodes.keys() - keys.keys():
            node = self._nodes.pop(site)
            self._publish()
            if node:
                self._flwr(site[0], "removed", "unregister", str(node))
        for site in sorted(keys.keys() - self._nodes.keys()):
            self._nodes[site] = self._flwr(site[0], "registered", "register", str(keys[site]))
            self._publish()

    def _flwr(self, name: str, outcome: str, *arguments: str) -> int | None:
        try:
            node = self.link.flwr("supernode", *arguments).get("node-id")
        except FlrspError as error:
            self.say(f"{name} was not {outcome}: {error}")
            return None
        self.say(f"{name} was {outcome}.")
        return int(node) if node else None

    def _publish(self) -> None:
        self.folder.write_nodes({node: name for (name, _), node in self._nodes.items() if node})


def require_running(folder: ServerFolder) -> Address:
    address = Address.read(folder.path, "server.key")
    if not is_listening(address.control_port):
        start = shell_command("flrsp", "serve", folder.path)
        raise FlrspError(f"No server runs on this host. Start it with: {start}")
    return address


@contextmanager
def running_server(folder: ServerFolder) -> Iterator[SuperLink]:
    """The control connection to the server that `flrsp serve` runs on this host."""
    address = require_running(folder)
    with private_home() as (home, environment):
        yield connect(home, environment, address.control_port, folder.authority)
