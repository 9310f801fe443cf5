"""Opening the dataset that the settings name, as a training and a test set."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from unicodedata import normalize

import numpy as np

from flrsp.config.datasets import BUILT_IN, HUB_ALIASES
from flrsp.config.settings import Settings
from flrsp.data.cache import Decoded, decoded
from flrsp.data.folders import image_folder, visible_files
from flrsp.errors import BadInputError, nearest
from flrsp.seeds import stream

HELD_OUT_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class Dataset:
    """`train` and `test` index into `images` and `labels`."""

    images: np.ndarray
    labels: np.ndarray
    identities: np.ndarray
    classes: tuple[str, ...]
    train: np.ndarray
    test: np.ndarray
    held_out: bool
    """Whether the test set was split off because the source has none."""
    digest: str

    @property
    def side(self) -> int:
        return int(self.images.shape[-1])

    def distinct(self, indices: np.ndarray) -> np.ndarray:
        """`indices` without later copies of the same picture."""
        return indices[np.sort(np.unique(self.identities[indices], return_index=True)[1])]


def load(settings: Settings, largest_side: int, hold_out: bool = True) -> Dataset:
    """Without `hold_out`, a source that has no test split is all for testing."""
    data = _decoded(settings.dataset, largest_side)
    classes, labels = _labelled(data, settings.classes, settings.dataset)
    is_test, lacks_test = data.is_test, not data.is_test.any()
    if lacks_test:
        is_test = _hold_out(labels, settings.seed) if hold_out else ~is_test
    train = _subset(np.flatnonzero(~is_test), settings.max_train, settings.seed)
    test = _subset(np.flatnonzero(is_test), settings.max_test, settings.seed)
    held_out = lacks_test and hold_out
    return Dataset(
        data.images, labels, data.identities, classes, train, test, held_out, data.digest
    )


def load_at_site(folder: Path, classes: Sequence[str], side: int, exact: bool) -> Dataset:
    """All of a site's images: at `side` if `exact`, and otherwise at that size at the most.

    An image is held out by its own pixels, so no seed chooses it, and one more moves no other.
    """
    data = _decoded(str(folder), side, exact)
    classes, labels = _labelled(data, classes, folder)
    held_out = not data.is_test.any()
    is_test = data.identities % round(1 / HELD_OUT_SHARE) == 0 if held_out else data.is_test
    train, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    return Dataset(
        data.images, labels, data.identities, classes, train, test, held_out, data.digest
    )


def _labelled(
    data: Decoded, wanted: Sequence[str], where: object
) -> tuple[tuple[str, ...], np.ndarray]:
    """The classes, which are the data's own unless some are `wanted`, and each image's number."""
    classes = tuple(normalize("NFC", name) for name in wanted) or data.classes
    present = [data.classes[label] for label in np.unique(data.labels)]
    if strange := [name for name in present if name not in classes]:
        raise BadInputError(
            f"{where} has the class '{strange[0]}', which is not in classes. "
            + nearest(strange[0], classes)
        )
    numbers = {name: number for number, name in enumerate(classes)}
    return classes, np.array([numbers.get(name, -1) for name in data.classes])[data.labels]


def _decoded(name: str, largest_side: int, exact: bool = False) -> Decoded:
    if name in BUILT_IN:
        source = resolve_name(BUILT_IN[name])()
    elif not Path(name).is_absolute():
        from flrsp.data.tables import hub_dataset  # pyarrow is slow to import

        hub_id = HUB_ALIASES.get(name, name)
        return decoded(hub_id, "", lambda: hub_dataset(hub_id), largest_side)
    elif not Path(name).is_dir():
        raise BadInputError(
            f"dataset: there is no folder {name}. Give photos, cifar10, a hub id such as "
            "owner/name, or a folder."
        )
    else:
        files = visible_files(Path(name))
        if tables := [file for file in files if file.suffix.lower() == ".parquet"]:
            from flrsp.data.tables import parquet_folder

            source = parquet_folder(Path(name), tables)
        else:
            source = image_folder(Path(name), files)
    return decoded(name, source.fingerprint, lambda: source, largest_side, exact)


def _hold_out(labels: np.ndarray, seed: int) -> np.ndarray:
    """Mark a seeded share of each class, always leaving it an image to train on."""
    is_test = np.zeros(len(labels), bool)
    generator = stream(seed, "held out")
    for members in by_class(labels):
        count = min(max(1, round(HELD_OUT_SHARE * len(members))), len(members) - 1)
        is_test[generator.choice(members, count, replace=False)] = True
    return is_test


def by_class(labels: np.ndarray) -> list[np.ndarray]:
    """For each class that occurs, the positions of its labels."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def _subset(indices: np.ndarray, most: int | None, seed: int) -> np.ndarray:
    return np.sort(stream(seed, "subset").permutation(indices)[:most])
