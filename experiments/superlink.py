"""A private SuperLink for simulation, and Flower's own command line pointed at it."""

import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from experiments.environment import private_environment
from flrsp.errors import FlrspError

START_SECONDS = 120


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def kept(
    command: list[str], home: Path, environment: Mapping[str, str], log: Path
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a command in the background. It and all it starts end with the block."""
    keeper = [sys.executable, "-P", str(Path(__file__).with_name("keeper.py")), str(home)]
    with (
        log.open("ab") as output,
        subprocess.Popen(
            [*keeper, *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            cwd=home,
            env=environment,
            start_new_session=True,
        ) as process,
    ):
        yield process


def await_port(port: int, process: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    raise FlrspError(f"Flower did not start:\n{log.read_text(errors='replace')[-2000:]}")


@dataclass(frozen=True)
class SuperLink:
    home: Path
    environment: Mapping[str, str]
    process: subprocess.Popen[bytes]

    @property
    def log(self) -> Path:
        return self.home / "flower.log"

    def flwr(self, *arguments: str) -> dict[str, Any]:
        """Run a `flwr` command and return its JSON answer."""
        command = ["flwr", *arguments, "--format", "json"]
        done = subprocess.run(
            command, env=self.environment, cwd=self.home, capture_output=True, text=True
        )
        answer: dict[str, Any] = json.loads(done.stdout) if done.stdout.startswith("{") else {}
        if not answer.get("success"):
            cause = answer.get("error-message") or done.stdout + done.stderr
            raise FlrspError(f"`flwr {arguments[0]}` failed: {cause}")
        return answer

    def submit(self, app: Path, run_config: Mapping[str, Any], federation: str) -> str:
        """Start a run through `flwr run` and return its id."""
        config = self.home / "run-config.toml"
        config.write_text(tomli_w.dumps(run_config), encoding="utf-8")
        options = ["--run-config", str(config), "--federation-config", federation]
        return str(self.flwr("run", str(app), *options)["run-id"])

    @contextmanager
    def following(self, run_id: str) -> Iterator[subprocess.Popen[bytes]]:
        """A process that copies the run's log and exits when the run has ended, in whatever way."""
        command = ["flwr", "log", run_id]
        with (
            self.log.open("ab") as log,
            subprocess.Popen(
                command, env=self.environment, cwd=self.home, stdout=log, stderr=log
            ) as process,
        ):
            try:
                yield process
            finally:
                process.kill()

    def failure(self, run_id: str) -> str:
        """Why a run ended. `flwr run` itself exits 0 when the ServerApp raises."""
        if self.process.poll() is not None:
            return "The SuperLink stopped."
        (run,) = self.flwr("list", "--run-id", run_id)["runs"]
        details = str(run.get("status-details") or run["status"])
        return details.split(" failed with exception: ", 1)[-1]


@contextmanager
def private_superlink(extra_environment: Mapping[str, str]) -> Iterator[SuperLink]:
    """Flower's shared local SuperLink would give every run its first caller's code and files."""
    with tempfile.TemporaryDirectory(prefix="flrsp-", ignore_cleanup_errors=True) as name:
        home, port = Path(name), free_port()
        environment = private_environment(home) | dict(extra_environment)
        connection = {"address": f"127.0.0.1:{port}", "insecure": True}
        config = {"superlink": {"default": "private", "private": connection}}
        (home / "flwr").mkdir()
        (home / "flwr" / "config.toml").write_text(tomli_w.dumps(config))
        command = ["flower-superlink", "--insecure", "--simulation", "--host", "127.0.0.1"]
        log = home / "superlink.log"
        with kept([*command, "--port", str(port)], home, environment, log) as process:
            await_port(port, process, log)
            yield SuperLink(home, environment, process)
