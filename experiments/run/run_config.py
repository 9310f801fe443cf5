"""Opening the run that a Flower run config describes."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from flrsp.config.files import anchored
from flrsp.config.settings import Settings
from flrsp.errors import BadInputError
from flrsp.experiments.run.preparation import Prepared
from flrsp.experiments.run.start import reopen_run, start_run
from flrsp.experiments.runtime.bundle import LAUNCH_KEYS
from flrsp.storage.run_folder import RunFolder


def open_run(
    config: Mapping[str, Any], run_id: int, nodes: Callable[[], int]
) -> tuple[RunFolder, Prepared]:
    """Start the run, or reopen it if `resume` is set. `nodes` counts simulated nodes."""
    run, resume = RunFolder.of_flower_run(config, run_id), config.get("resume")
    values = {key: value for key, value in config.items() if value != "" and key not in LAUNCH_KEYS}
    # A SuperLink keeps the directory it was started in, so a relative path could be anywhere.
    here, there = anchored(values, Path.cwd()), anchored(values, Path("/"))
    relative = [key for key in values if here[key] != there[key]]
    if not run.path.is_absolute():
        relative.append("out")
    if relative:
        raise BadInputError(f"{relative[0]} must be an absolute path under `flwr run`.")
    if resume and values:
        raise BadInputError(f"A resumed run keeps its settings. Leave out {', '.join(values)}.")
    settings = run.settings() if resume else Settings.parse(here)
    if not settings.on_sites and settings.clients != (count := nodes()):
        if resume or "clients" in values:
            raise BadInputError(
                f"clients={settings.clients}, but Flower simulates {count} nodes. "
                f'Add --federation-config "num-supernodes={settings.clients}".'
            )
        settings = settings.but({"clients": count})
    return run, reopen_run(run) if resume else start_run(settings, run)
