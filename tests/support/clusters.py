"""Ray nodes for `--ray`, started with Ray's outside contacts off."""

from contextlib import contextmanager

from flrsp.experiments.runtime.environment import private_home
from flrsp.experiments.runtime.processes import kept
from tests.support.processes import wait_until

STORE_BYTES = 2_000_000_000


@contextmanager
def ray_node(*options, host="127.0.0.1", within=()):
    """It yields its keeper once it has joined. `within` is a command that starts the rest."""
    command = ["ray", "start", "--block", f"--node-ip-address={host}", *options]
    command += ["--disable-usage-stats", f"--object-store-memory={STORE_BYTES}"]
    with private_home() as (home, environment):
        environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0" if host == "127.0.0.1" else "1"
        environment.pop("OMP_NUM_THREADS", None)
        log = home / "ray.log"
        with kept([*within, *command], home, environment, log) as keeper:
            wait_until(lambda: "runtime started" in log.read_text() or keeper.poll() is not None)
            assert keeper.poll() is None, log.read_text()
            yield keeper


def ray_head(port, *options, **where):
    return ray_node("--head", f"--port={port}", "--include-dashboard=false", *options, **where)
