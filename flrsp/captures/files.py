"""Captures on disk: a folder for each round, with the weights once and each client's update."""

from pathlib import Path
from typing import ClassVar

from flrsp.captures.capture import Broadcast, Capture, Recipe, Stored
from flrsp.config.document import Document
from flrsp.config.model_spec import ModelSpec
from flrsp.errors import BadInputError
from flrsp.model.layout import Layout
from flrsp.storage.files import writing
from flrsp.storage.tensor_files import digest, read_description, read_tensors, write_tensors
from flrsp.updates.update import DenseReply, SealedUpdate, Update

GLOBAL_FILE = "global.safetensors"


class _AboutRound(Document):
    VERSION: ClassVar[int] = 2

    round: int
    layout: Layout
    digest: str
    files: list[str]
    model: ModelSpec | None = None
    protocol: Recipe | None = None


class _AboutUpdate(Document):
    VERSION: ClassVar[int] = 2

    round: int
    client: str
    examples: int
    size: int
    digest: str
    weights_digest: str
    dense: bool
    sealed: bool = False


def round_folder(root: Path, server_round: int) -> Path:
    return root / f"round-{server_round:05d}"


def make_private(folder: Path) -> Path:
    """Create a round's folder so that only its owner can enter it."""
    with writing(folder):
        for level in (folder.parent, folder):
            level.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def write_round(root: Path, sent: Stored, updates: dict[str, Update]) -> None:
    """A round that is repeated after a stop replaces its earlier files."""
    folder = make_private(round_folder(root, sent.round))
    files = [f"client-{number}.safetensors" for number in range(len(updates))]
    for file, (client, update) in zip(files, updates.items(), strict=True):
        about_update = _AboutUpdate(
            round=sent.round,
            client=client,
            examples=update.examples,
            size=update.size,
            digest=digest(update.values, update.bitmap),
            weights_digest=sent.digest,
            dense=isinstance(update, DenseReply),
            sealed=isinstance(update, SealedUpdate),
        )
        tensors = {"values": update.values, "bitmap": update.bitmap}
        write_tensors(folder / file, tensors, about_update)
    about = _AboutRound(round=sent.round, layout=sent.layout, digest=sent.digest, files=files)
    if isinstance(sent, Broadcast):
        about = about.model_copy(update={"model": sent.model, "protocol": sent.recipe})
    write_tensors(folder / GLOBAL_FILE, {"weights": sent.weights}, about)


def list_rounds(root: Path) -> dict[Path, list[Path]]:
    """Each whole round's folder, with the files of its updates."""
    listed = {folder: _files_of(folder) for folder in sorted(root.glob("round-*"))}
    return {folder: files for folder, files in listed.items() if files is not None}


def incomplete_rounds(root: Path) -> list[int]:
    """Those that lack a file, as after a stop while they were being written."""
    numbers = {folder: folder.name.removeprefix("round-") for folder in root.glob("round-*")}
    return sorted(int(n) for f, n in numbers.items() if n.isdecimal() and _files_of(f) is None)


def _files_of(folder: Path) -> list[Path] | None:
    if not (folder / GLOBAL_FILE).exists():
        return None
    about = read_description(folder / GLOBAL_FILE, _AboutRound)
    files = [folder / Path(file).name for file in about.files]
    return files if all(file.exists() for file in files) else None


def read_broadcast(folder: Path) -> Stored:
    file = folder / GLOBAL_FILE
    tensors, about = read_tensors(file, _AboutRound, "weights")
    sent = Stored(about.round, about.layout, tensors["weights"])
    if about.model and about.protocol:
        sent = Broadcast(sent.round, sent.layout, sent.weights, about.model, about.protocol)
    if sent.digest != about.digest or len(sent.weights) not in (0, sent.layout.size):
        raise BadInputError(f"{file} is damaged: its weights do not match their description.")
    return sent


def read_capture(file: Path, sent: Broadcast) -> Capture:
    return Capture(sent, *read_update(file, sent))


def read_update(file: Path, sent: Stored) -> tuple[str, Update]:
    """A client and its answer to those weights. The caller checks that it is well formed."""
    tensors, about = read_tensors(file, _AboutUpdate, "values", "bitmap")
    if about.round != sent.round:
        raise BadInputError(f"{file} is from round {about.round}, not round {sent.round}.")
    if about.weights_digest != sent.digest:
        raise BadInputError(f"{file} answers another model than the one stored beside it.")
    kind = DenseReply if about.dense else Update
    if about.sealed:
        kind = SealedUpdate
    update = kind(tensors["values"], tensors["bitmap"], about.size, about.examples)
    if digest(update.values, update.bitmap) != about.digest:
        raise BadInputError(f"{file} is damaged: its values do not match their checksum.")
    return about.client, update
