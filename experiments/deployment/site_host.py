"""A site's host: a SuperNode and our worker, which come back after either has stopped."""

import os
import secrets
import sys
import time
from collections.abc import Callable
from pathlib import Path

from flrsp.errors import BadInputError
from flrsp.experiments.deployment.contact import await_server
from flrsp.experiments.deployment.kit import Address
from flrsp.experiments.runtime.environment import private_home
from flrsp.experiments.runtime.processes import free_port, kept
from flrsp.memory import REUSE_MEMORY
from flrsp.sealing.secret import Secret
from flrsp.storage.files import lock_folder, write_text
from flrsp.storage.site_folder import SiteFolder

RETRY_SECONDS = 3
GOODBYE_SECONDS = 8
"""For the SuperNode to tell the server that it leaves. Or it is locked out for a minute."""
SPINS = "10000"
"""For which PyTorch's idle threads wait. With the default, sites that share a host crawl."""
MODULES = "flrsp.experiments.deployment"


def join(folder: SiteFolder, say: Callable[[str], None]) -> None:
    """Run until stopped."""
    address, site = Address.read(folder.path, "node.key"), folder.site()
    if not Path(site.data).is_dir():
        raise BadInputError(f"There is no folder {site.data}. Set data in {folder.config}.")
    if folder.secret.exists():
        Secret.read(folder.secret)
    else:
        say(f"{folder.secret} is missing. Get it from another site, or see `flrsp secret`.")
    with lock_folder(folder.path, f"{site.name} is already running on this host."):
        while True:
            await_server(folder, address, say)
            say(_run_until_one_stops(folder, address))
            time.sleep(RETRY_SECONDS)


def _run_until_one_stops(folder: SiteFolder, address: Address) -> str:
    """A SuperNode waits for its worker's reply, so they start again together."""
    with private_home() as (home, environment):
        runtime, password = str(free_port()), home / "password"
        write_text(password, secrets.token_hex())  # or any local user could claim our messages
        supernode = [
            *(sys.executable, "-P", "-m", f"{MODULES}.supernode"),
            *("--superlink", f"{address.host}:{address.port}"),
            *("--root-certificates", str(folder.authority)),
            *("--auth-supernode-private-key", str(folder.key)),
            *("--host", "127.0.0.1", "--port", runtime),
            *("--isolation", "process", "--superexec-auth-secret-file", str(password)),
        ]
        worker = [sys.executable, "-P", "-m", f"{MODULES}.worker", str(folder.path), runtime]
        environment |= REUSE_MEMORY | {"FLWR_LOG_LEVEL": "WARNING"}
        environment.setdefault("GOMP_SPINCOUNT", SPINS)
        # The worker fetches the pretrained weights of a job that was approved, to check them.
        with_hub = environment | {"HF_HUB_OFFLINE": os.environ.get("HF_HUB_OFFLINE", "0")}
        with (
            kept([*worker, str(password)], home, with_hub) as working,
            kept(supernode, home, environment, grace=GOODBYE_SECONDS) as node,
        ):
            while working.poll() is None and node.poll() is None:
                time.sleep(0.2)
            if node.poll() is None:
                return "The worker stopped, and starts again."
    return (
        "The SuperNode stopped, and starts again. After a crash, the server takes a minute to let "
        "it back in. If it keeps turning it away, the site has been removed or runs elsewhere."
    )
