"""Background processes that cannot outlive the one that started them."""

import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from flrsp.errors import FlrspError

START_SECONDS = 120
QUIET_PORTS = range(20_000, 32_768)
"""Ray gives its workers the ports below, and Linux gives any new connection one above. Either
could take a port in the seconds before the process that it is meant for listens."""


def free_port() -> int:
    for _ in QUIET_PORTS:
        port = secrets.choice(QUIET_PORTS)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise FlrspError("Cannot listen on any port of 127.0.0.1.")


def is_listening(port: int, interface: str = "127.0.0.1") -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((interface.replace("0.0.0.0", "127.0.0.1"), port)) == 0


@contextmanager
def kept(
    command: list[str],
    home: Path,
    environment: Mapping[str, str],
    log: Path | None = None,
    grace: float = 0,
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a command. It and all it starts end with the block, and `home` is removed.

    With `grace`, it is first sent SIGTERM and given so many seconds.
    """
    keeper = [sys.executable, "-P", str(Path(__file__).with_name("keeper.py")), str(home)]
    with (
        log.open("ab") if log else nullcontext() as output,
        subprocess.Popen(
            [*keeper, str(grace), *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=home,
            env=environment,
            start_new_session=True,
        ) as process,
    ):
        yield process


def await_port(
    port: int, process: subprocess.Popen[bytes], log: Path, interface: str = "127.0.0.1"
) -> None:
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        if is_listening(port, interface):
            return
        time.sleep(0.05)
    raise FlrspError(f"Nothing started on port {port}:\n{log.read_text(errors='replace')[-2000:]}")
