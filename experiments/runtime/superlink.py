"""Flower's own command line pointed at a SuperLink, and a private one for simulation."""

import json
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import tomli_w

from flrsp.errors import FlrspError
from flrsp.experiments.runtime.environment import private_home
from flrsp.experiments.runtime.processes import await_port, free_port, is_listening, kept


@dataclass(frozen=True)
class SuperLink:
    home: Path
    environment: Mapping[str, str]
    port: int
    await_start: Callable[[], None] = lambda: None

    @property
    def log(self) -> Path:
        return self.home / "flower.log"

    def flwr(self, *arguments: str) -> dict[str, Any]:
        """Run a `flwr` command and return its JSON answer."""
        self.await_start()
        command = ["flwr", *arguments, "--format", "json"]
        done = subprocess.run(
            command, env=self.environment, cwd=self.home, capture_output=True, text=True
        )
        answer: dict[str, Any] = json.loads(done.stdout) if done.stdout.startswith("{") else {}
        if not answer.get("success"):
            cause = answer.get("error-message") or done.stdout + done.stderr
            raise FlrspError(f"`flwr {arguments[0]}` failed: {cause}")
        return answer

    def submit(self, app: Path, run_config: Mapping[str, Any], federation: str = "") -> str:
        """Start a run through `flwr run` and return its id."""
        config = self.home / "run-config.toml"
        config.write_text(tomli_w.dumps(run_config), encoding="utf-8")
        options = [
            "--run-config",
            str(config),
        ]
        options += ["--federation-config", federation] if federation else []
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
        if not is_listening(self.port):
            return "The SuperLink stopped."
        (run,) = self.flwr("list", "--run-id", run_id)["runs"]
        details = str(run.get("status-details") or run["status"])
        return details.split(" failed with exception: ", 1)[-1]


def connect(
    home: Path, environment: Mapping[str, str], port: int, authority: Path | None = None
) -> SuperLink:
    """Point the `flwr` commands that run in `home` at a SuperLink on this host."""
    security = {"root-certificates": str(authority)} if authority else {"insecure": True}
    config = {"superlink": {"default": "own", "own": {"address": f"127.0.0.1:{port}", **security}}}
    (home / "flwr").mkdir(exist_ok=True)
    (home / "flwr" / "config.toml").write_text(tomli_w.dumps(config), encoding="utf-8")
    return SuperLink(home, environment, port)


@contextmanager
def private_superlink(extra_environment: Mapping[str, str]) -> Iterator[SuperLink]:
    """It starts in the background, and the first command waits for it.

    Flower's shared local SuperLink would give every run its first caller's code and files.
    """
    with private_home() as (home, environment):
        environment.pop("OMP_NUM_THREADS", None)  # or Ray gives every client that many threads
        environment |= extra_environment
        port, log = free_port(), home / "superlink.log"
        command = ["flower-superlink", "--insecure", "--simulation", "--host", "127.0.0.1"]
        with kept([*command, "--port", str(port)], home, environment, log) as process:
            started = partial(await_port, port, process, log)
            yield replace(connect(home, environment, port), await_start=started)
