"""Simulated clients on a cluster, whose nodes cannot see the run's folder or its data.

The images, the plug-ins' files and a sealed run's secret go to them through Ray's object store.
Ground truth comes back in the client's context, past the strategy.
"""

import secrets
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import ray
from flwr.app import ConfigRecord, Context, Message

from flrsp.captures.files import make_private
from flrsp.clients.handlers import reply_to
from flrsp.clients.simulated import SharedByClients, node_in
from flrsp.config.settings import Settings
from flrsp.data.dataset import Dataset
from flrsp.experiments.run.preparation import Prepared
from flrsp.experiments.runtime.dispatch import MakeApp
from flrsp.storage.files import read_bytes, replacing
from flrsp.storage.run_folder import RunFolder

TRUTH = "flrsp.truth"


@dataclass(frozen=True)
class _Supplies:
    settings: Settings
    dataset: Dataset
    files: dict[Path, bytes]
    """By their place in a worker's stand-in for the run's folder."""


def remote_app(run: RunFolder, prepared: Prepared) -> MakeApp:
    assert prepared.dataset is not None
    files = {_place_of(file): read_bytes(file) for file in _plugin_files(prepared.settings)}
    if prepared.job.sealed:
        files[run.secret.relative_to(run.path)] = read_bytes(run.secret)
    # As a plain array, the images are shared by the workers of a node.
    dataset = replace(prepared.dataset, images=np.asarray(prepared.dataset.images))
    return partial(_app, ray.put(_Supplies(prepared.settings, dataset, files)))


def store_truth(run: RunFolder, context: Context) -> None:
    for name, content in context.state.config_records.get(TRUTH, {}).items():
        assert isinstance(content, bytes)
        make_private((run.truth / name).parent)
        with replacing(run.truth / name) as file:
            file.write(content)
    context.state.pop(TRUTH, None)


def _app(supplies: "ray.ObjectRef[_Supplies]") -> Callable[[Message, Context], Message]:
    return partial(_answer, *_unpacked(supplies))


def _answer(
    shared: SharedByClients, files: dict[Path, bytes], message: Message, context: Context
) -> Message:
    """The stand-in folder is there only during a message, so a run leaves nothing on a node."""
    run = shared.run
    assert run is not None
    run.path.mkdir(mode=0o700)
    try:
        for place, content in files.items():
            (run.path / place).parent.mkdir(parents=True, exist_ok=True)
            (run.path / place).write_bytes(content)
        reply = reply_to(message, node_in(shared, context), context.node_id)
        written = {str(f.relative_to(run.truth)): f.read_bytes() for f in run.truth.glob("*/*")}
        context.state[TRUTH] = ConfigRecord({**written})
        return reply
    finally:
        shutil.rmtree(run.path)


@lru_cache(maxsize=1)
def _unpacked(stored: "ray.ObjectRef[_Supplies]") -> tuple[SharedByClients, dict[Path, bytes]]:
    supplies = ray.get(stored)
    folder, settings = Path(tempfile.gettempdir(), secrets.token_hex()), supplies.settings
    here = {str(file): str(folder / _place_of(file)) for file in _plugin_files(settings)}

    def moved(reference: str) -> str:
        place, colon, name = reference.rpartition(":")
        return here.get(place, place) + colon + name

    own = {"model": moved(settings.model), "defence": list(map(moved, settings.defence))}
    return SharedByClients(settings.but(own), supplies.dataset, RunFolder(folder)), supplies.files


def _plugin_files(settings: Settings) -> list[Path]:
    places = (reference.rpartition(":")[0] for reference in settings.plugins)
    return [Path(place) for place in places if place.endswith(".py")]


def _place_of(plugin: Path) -> Path:
    return Path("plugins", *plugin.parts[1:])
