"""What the server knew about one update. A capture holds no ground truth."""

import hashlib
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError
from torch import nn

from flrsp.config.model_spec import ModelSpec
from flrsp.config.settings import Settings
from flrsp.errors import BadInputError
from flrsp.model.layout import Layout
from flrsp.storage.files import writing
from flrsp.storage.tensor_files import read_tensors, write_tensors
from flrsp.updates.update import DenseReply, Update

VERSION = 1
GLOBAL_FILE = "global.safetensors"


class Recipe(BaseModel):
    """How clients make their updates, as far as the server knows it."""

    model_config = ConfigDict(frozen=True)

    kind: Literal["gradient", "change"]
    """Whether an update holds a gradient or a change of the weights."""
    batch_size: int
    epochs: int = 1
    side: int
    """The resolution of the clients' images, before the model's own resizing."""
    channels: int = 3
    batchnorm: Literal["train", "frozen"] = "train"
    settings: dict[str, Any] = {}
    """For the report."""

    @classmethod
    def of(cls, settings: Settings, side: int) -> "Recipe":
        fedsgd = settings.algorithm == "fedsgd"
        return cls(
            kind="gradient" if fedsgd else "change",
            batch_size=settings.batch_size,
            epochs=1 if fedsgd else settings.local_epochs,
            side=side,
            batchnorm=settings.batchnorm,
            settings=settings.values(),
        )


@dataclass(frozen=True)
class Stored:
    """What the server sent to every client in one round."""

    round: int
    layout: Layout
    weights: np.ndarray

    @cached_property
    def digest(self) -> str:
        return digest(self.weights)


@dataclass(frozen=True)
class Broadcast(Stored):
    """The same, with what it means. Another app's messages do not say that."""

    model: ModelSpec
    recipe: Recipe
    factory: Callable[[], nn.Module] | None = None
    """Builds a model that is not timm's. The auditor supplies it; no file ever does."""


@dataclass(frozen=True)
class Capture:
    sent: Broadcast
    client: str
    update: Update


def digest(*arrays: np.ndarray) -> str:
    hasher = hashlib.sha256()
    for array in arrays:
        hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()


def round_folder(root: Path, server_round: int) -> Path:
    return root / f"round-{server_round:05d}"


def make_private(folder: Path) -> Path:
    """Create a round's folder so that only its owner can enter it."""
    with writing(folder):
        for level in (folder.parent, folder):
            level.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def write_round(root: Path, sent: Stored, updates: dict[str, Update]) -> None:
    """Store the weights once and each client's update as it arrived.

    A round that is repeated after a stop replaces its earlier files.
    """
    folder = make_private(round_folder(root, sent.round))
    files = [f"client-{number}.safetensors" for number in range(len(updates))]
    for file, (client, update) in zip(files, updates.items(), strict=True):
        about = {
            "round": sent.round,
            "client": client,
            "examples": update.examples,
            "size": update.size,
            "digest": digest(update.values, update.bitmap),
            "weights_digest": sent.digest,
            "dense": isinstance(update, DenseReply),
        }
        write_tensors(
            folder / file, VERSION, {"values": update.values, "bitmap": update.bitmap}, about
        )
    about = {
        "round": sent.round,
        "layout": asdict(sent.layout),
        "digest": sent.digest,
        "files": files,
    }
    if isinstance(sent, Broadcast):
        about["model"] = sent.model.model_dump(mode="json")
        about["protocol"] = sent.recipe.model_dump(mode="json")
    write_tensors(folder / GLOBAL_FILE, VERSION, {"weights": sent.weights}, about)


def list_rounds(root: Path) -> dict[Path, list[Path]]:
    """Each captured round's folder, with the files of its updates."""
    rounds = {}
    for folder in sorted(root.glob("round-*")):
        about = read_tensors(folder / GLOBAL_FILE, VERSION, only_about=True)[1]
        rounds[folder] = [folder / Path(file).name for file in about["files"]]
    return rounds


def read_broadcast(folder: Path) -> Stored:
    file = folder / GLOBAL_FILE
    tensors, about = read_tensors(file, VERSION)
    try:
        groups = about["layout"].items()
        layout = Layout(**{k: {n: tuple(s) for n, s in shapes.items()} for k, shapes in groups})
        sent = Stored(about["round"], layout, tensors["weights"])
        if "model" in about:
            meaning = ModelSpec(**about["model"]), Recipe(**about["protocol"])
            sent = Broadcast(sent.round, layout, sent.weights, *meaning)
    except (KeyError, TypeError, ValidationError) as error:
        raise BadInputError(f"{file} does not describe a round ({error!r}).") from error
    if sent.digest != about["digest"] or len(sent.weights) != layout.size:
        raise BadInputError(f"{file} is damaged: its weights do not match their description.")
    return sent


def read_capture(file: Path, sent: Broadcast) -> Capture:
    """An update with the weights it answers. Whether it is well formed is the caller's to ask."""
    tensors, about = read_tensors(file, VERSION)
    if about.get("round") != sent.round:
        raise BadInputError(f"{file} is from round {about.get('round')}, not round {sent.round}.")
    if about.get("weights_digest") != sent.digest:
        raise BadInputError(f"{file} answers another model than the one stored beside it.")
    kind = DenseReply if about.get("dense") else Update
    update = kind(tensors["values"], tensors["bitmap"], about["size"], about["examples"])
    if digest(update.values, update.bitmap) != about["digest"]:
        raise BadInputError(f"{file} is damaged: its values do not match their checksum.")
    return Capture(sent, about["client"], update)
