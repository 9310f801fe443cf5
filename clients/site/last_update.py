"""A site's last update, kept so that the same question gets the same answer, also after a crash."""

from pathlib import Path
from typing import ClassVar

from flrsp.config.document import Document
from flrsp.sealing.seal import Unsealed
from flrsp.storage.tensor_files import read_tensors, write_tensors
from flrsp.updates import wire

FILE = "last-update.safetensors"


class _About(Document):
    VERSION: ClassVar[int] = 2  # as in every tensor file, version 1 would mean no checksum

    site: str
    round: int
    header: dict[str, int]
    scores: dict[str, float]
    mask_seed: str
    nonce: str
    weights: str
    """The digest of the weights that it was trained on."""


def keep_update(folder: Path, made: Unsealed, weights_digest: str) -> None:
    about = _About(
        site=made.site,
        round=made.round,
        header=wire.header_of(made.update),
        scores=made.scores,
        mask_seed=str(made.mask_seed),
        nonce=made.nonce,
        weights=weights_digest,
    )
    write_tensors(folder / FILE, made.update.arrays(), about)


def kept_update(folder: Path, server_round: int, weights_digest: str) -> Unsealed | None:
    """The update, if the last one answered this very question."""
    if not (folder / FILE).exists():
        return None
    tensors, about = read_tensors(folder / FILE, _About)
    if (about.round, about.weights) != (server_round, weights_digest):
        return None
    arrays = [tensors[name] for name in wire.DTYPES if name in tensors]
    update = wire.update_from(arrays, about.header)
    return Unsealed(
        about.site, about.round, update, about.scores, int(about.mask_seed), about.nonce
    )


def forget_update(folder: Path) -> None:
    (folder / FILE).unlink(missing_ok=True)
