"""What the server keeps of a sealed run's model: whole weights, and every sum since.

It can read none of it, except the weights that the run started from.
"""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from flrsp.errors import BadInputError
from flrsp.sealing.parcel import BASE, Base, Contents, Parcel, SealedSum
from flrsp.storage.files import writing
from flrsp.storage.tensor_files import read_description, read_tensors, write_tensors

SUMS_KEPT = 10
"""Before a site is asked for a checkpoint. That is one dense upload, so with three sites it adds
7% to the run's uploads; and a site that has lost its state downloads up to eleven models."""


class _StoredBase(Base):
    VERSION: ClassVar[int] = 2  # as in every tensor file, version 1 would mean no checksum


class StoredSum(SealedSum):
    VERSION: ClassVar[int] = 2

    fingerprint: str
    """Of the sites' secret."""
    metrics: dict[str, Any]
    """The round's line, in case the server stops before it has written it."""


class History:
    def __init__(self, folder: Path):
        self.folder = folder
        self._base = read_description(self._base_file, _StoredBase)
        self.sums = [read_description(f, StoredSum) for f in sorted(folder.glob("sum-*"))]
        self.sums = [each for each in self.sums if each.round > self._base.round]
        rounds = [self._base.round, *(each.round for each in self.sums)]
        for previous, each in zip(rounds, self.sums, strict=False):
            if each.after != previous:
                raise BadInputError(f"{folder} has lost the sum of round {each.after}.")
        self._latest: np.ndarray | None = None

    @classmethod
    def create(cls, folder: Path, weights: np.ndarray) -> None:
        with writing(folder):
            folder.mkdir(mode=0o700)
        about = _StoredBase(round=0, kind="plain")
        write_tensors(folder / "base.safetensors", {BASE: weights}, about)

    @property
    def round(self) -> int:
        return self.sums[-1].round if self.sums else self._base.round

    @property
    def wants_checkpoint(self) -> bool:
        return len(self.sums) >= SUMS_KEPT

    def add(self, about: StoredSum, words: np.ndarray) -> None:
        write_tensors(self._sum_file(about), {"words": words}, about)
        self.sums.append(about)
        self._latest = words

    def rebase(self, base: Base, sealed: np.ndarray) -> None:
        """Put a site's checkpoint in place of all that led to it."""
        self._base = _StoredBase(**dict(base))
        write_tensors(self._base_file, {BASE: sealed}, self._base)
        for each in self.sums:
            if each.round <= base.round:
                self._sum_file(each).unlink()
        self.sums = [each for each in self.sums if each.round > base.round]

    def parcel_for(self, holds: int | None) -> Parcel:
        """For a client that holds the weights after that round, or none."""
        arrays, base = {}, None
        if holds not in {self.round, *(each.after for each in self.sums)}:
            tensors, base = read_tensors(self._base_file, _StoredBase, BASE)
            arrays[BASE], holds = tensors[BASE], base.round
        assert holds is not None
        needed = [each for each in self.sums if each.after >= holds]
        arrays |= {each.array: self._words(each) for each in needed}
        return Parcel(Contents(round=self.round, base=base, sums=tuple(needed)), arrays)

    def _words(self, about: StoredSum) -> np.ndarray:
        if about is self.sums[-1] and self._latest is not None:
            return self._latest
        return read_tensors(self._sum_file(about), StoredSum, "words")[0]["words"]

    @property
    def _base_file(self) -> Path:
        return self.folder / "base.safetensors"

    def _sum_file(self, about: SealedSum) -> Path:
        return self.folder / f"sum-{about.round:07d}.safetensors"
