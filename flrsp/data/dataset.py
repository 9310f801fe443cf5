"""Opening the dataset that the settings name, as training, validation and test images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from unicodedata import normalize

import numpy as np

from flrsp.config.datasets import BUILT_IN
from flrsp.config.reading import Labelling, Reading
from flrsp.config.settings import Settings
from flrsp.data.cache import decoded
from flrsp.data.decoding import Request
from flrsp.data.hub import HubId, hub_dataset
from flrsp.data.index import TEST, TRAIN, VALIDATION, Index
from flrsp.data.local import local_source
from flrsp.data.names import folded
from flrsp.errors import BadInputError, nearest
from flrsp.seeds import stream

HELD_OUT_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class Dataset:
    """`train`, `validation` and `test` index into `images` and `labels`."""

    name: str
    """What opens these very images again: for the hub, with the revision."""
    images: np.ndarray
    labels: np.ndarray
    identities: np.ndarray
    classes: tuple[str, ...]
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    held_out: bool
    """Whether the test set was split off because the source has none."""
    about: Index

    @property
    def side(self) -> int:
        return int(self.images.shape[-1])

    @property
    def digest(self) -> str:
        return self.about.digest

    def distinct(self, indices: np.ndarray) -> np.ndarray:
        """`indices` without later copies of the same picture."""
        return indices[np.sort(np.unique(self.identities[indices], return_index=True)[1])]


def load(settings: Settings, largest_side: int, hold_out: bool = True) -> Dataset:
    """Without `hold_out`, a source that has no test split is all for testing."""
    # Under DP no image may affect how another is read, and sites must all read theirs alike.
    request = Request(
        largest_side, Reading.of(settings), may_measure=hold_out and not settings.dp_epsilon
    )
    whole = _whole(settings.dataset, settings, settings.classes, request)
    train, validation, test, seed = whole.train, whole.validation, whole.test, settings.seed
    held_out = hold_out and not len(test)
    if held_out:
        train, test = _hold_out(train, whole.labels, HELD_OUT_SHARE, stream(seed, "held out"))
    elif not len(test):
        train, test = test, train
    if settings.validation and not len(validation):
        generator = stream(seed, "validation")
        train, validation = _hold_out(train, whole.labels, settings.validation, generator)
    return replace(
        whole,
        train=_subset(train, settings.max_train, seed),
        validation=_subset(validation, settings.max_test, seed),
        test=_subset(test, settings.max_test, seed),
        held_out=held_out,
    )


def load_at_site(
    folder: Path, labelling: Labelling, classes: Sequence[str], request: Request
) -> Dataset:
    """An image is held out by its own pixels: no seed chooses it, and one more moves no other."""
    whole = _whole(str(folder), labelling, classes, request)
    if len(whole.test):
        return whole
    is_test = whole.identities[whole.train] % round(1 / HELD_OUT_SHARE) == 0
    return replace(whole, train=whole.train[~is_test], test=whole.train[is_test], held_out=True)


def _whole(name: str, labelling: Labelling, wanted: Sequence[str], request: Request) -> Dataset:
    """With the source's own splits."""
    if name in BUILT_IN or Path(name).is_absolute():
        make = resolve_name(BUILT_IN[name]) if name in BUILT_IN else None
        source = make() if make else local_source(Path(name), labelling, wanted)
        images, about = decoded(name, source.fingerprint, lambda: source, request)
        left_out = {"skipped": [*source.skipped, *about.skipped]}
        about = about.model_copy(update=left_out | {"notes": [*source.notes, *about.notes]})
    else:
        hub, column = HubId.pinned(name), labelling.label_column
        name, state = str(hub), repr((hub.revision, column))
        images, about = decoded(hub.name, state, lambda: hub_dataset(hub, column), request)
    classes, labels = _labelled(about, wanted, name)
    splits = np.array(about.splits)
    train, validation, test = (np.flatnonzero(splits == each) for each in (TRAIN, VALIDATION, TEST))
    identities = np.array(about.identities, np.int64)
    return Dataset(name, images, labels, identities, classes, train, validation, test, False, about)


def _labelled(
    about: Index, wanted: Sequence[str], where: object
) -> tuple[tuple[str, ...], np.ndarray]:
    """The classes, which are the data's own unless some are `wanted`, and each image's number."""
    classes = tuple(normalize("NFC", name) for name in wanted) or about.classes
    numbers = {folded(name): number for number, name in enumerate(classes)}
    numbers |= {name: number for number, name in enumerate(classes)}  # the same spelling wins
    own = np.array([numbers.get(name, numbers.get(folded(name), -1)) for name in about.classes])
    labels = own[about.labels]
    if (labels < 0).any():
        strange = about.classes[about.labels[labels.argmin()]]
        raise BadInputError(
            f"{where} has the class '{strange}', which is not in classes. "
            + nearest(strange, classes)
        )
    return classes, labels


def _hold_out(
    indices: np.ndarray, labels: np.ndarray, share: float, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """What stays, and a share of each class, which always keeps an image to train on."""
    is_taken = np.zeros(len(indices), bool)
    for members in by_class(labels[indices]):
        count = min(max(1, round(share * len(members))), len(members) - 1)
        is_taken[generator.choice(members, max(0, count), replace=False)] = True
    return indices[~is_taken], indices[is_taken]


def by_class(labels: np.ndarray) -> list[np.ndarray]:
    """For each class that occurs, the positions of its labels."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def _subset(indices: np.ndarray, most: int | None, seed: int) -> np.ndarray:
    return np.sort(stream(seed, "subset").permutation(indices)[:most])
