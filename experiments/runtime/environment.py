"""The environment in which Flower's processes run."""

import os
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flrsp.storage.files import cache_folder

NO_OUTSIDE_CONTACT = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps Ray on the loopback interface
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
LONGEST_TEMP = 20
"""A socket's path may have 107 bytes. Ray's own part takes up to 70 of them, and ours 15."""


def short_temp() -> str:
    """The user's temporary folder, unless sockets would not fit below it."""
    usual = tempfile.gettempdir()
    return usual if len(os.fsencode(usual)) <= LONGEST_TEMP else "/tmp"


@contextmanager
def private_home() -> Iterator[tuple[Path, dict[str, str]]]:
    """An empty folder for Flower's and Ray's state, and an environment that points them at it,
    switches their outside contacts off and keeps the user's caches."""
    with tempfile.TemporaryDirectory(
        prefix="flrsp-", dir=short_temp(), ignore_cleanup_errors=True
    ) as name:
        yield Path(name), _environment(Path(name))


def _environment(home: Path) -> dict[str, str]:
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray probes cloud metadata services
    user_caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    inherited = {k: v for k, v in os.environ.items() if k != "RAY_ADDRESS"}
    return (
        inherited
        | NO_OUTSIDE_CONTACT
        | {
            "HOME": str(home),
            "FLWR_HOME": str(home / "flwr"),
            "RAY_TMPDIR": str(home),
            "XDG_CACHE_HOME": str(user_caches),
            "FLRSP_CACHE": str(cache_folder()),
            "HF_HUB_OFFLINE": "1",  # the launcher has downloaded all that was asked for
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]),
            "no_proxy": f"127.0.0.1,{os.environ.get('no_proxy', 'localhost')}",
            "PYTHONUNBUFFERED": "1",
            "TTY_COMPATIBLE": "0",  # or Jupyter's FORCE_COLOR would colour the JSON of `flwr`
        }
    )
