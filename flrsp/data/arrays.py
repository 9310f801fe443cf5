"""A NumPy `.npz` file, with arrays of images and of labels for each split."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from flrsp.data.names import split_named, words_of
from flrsp.data.source import Example, Source, Split, fingerprint_of
from flrsp.errors import BadInputError

IMAGE_WORDS = {"x", "image", "images", "img", "imgs", "data"}
LABEL_WORDS = {"y", "label", "labels", "target", "targets"}


def npz_file(file: Path) -> Source:
    @cache
    def splits() -> dict[Split, tuple[np.ndarray, list[str]]]:
        try:
            with np.load(file) as archive:  # which refuses pickles
                pairs = _pairs(file, archive.files)
                return {
                    s: (archive[x], _labels(file, y, archive[y])) for s, (x, y) in pairs.items()
                }
        except (OSError, ValueError, BadZipFile) as error:
            raise BadInputError(f"Cannot read {file}: {error}") from error

    def examples() -> Iterator[Example]:
        for split, (images, labels) in splits().items():
            if images.ndim not in (3, 4) or len(images) != len(labels):
                raise BadInputError(
                    f"{file} has {split} images of shape {images.shape} for {len(labels):,} "
                    "labels. It needs (count, height, width), with or without channels."
                )
            channels_first = images.ndim == 4 and images.shape[1] < min(images.shape[2:])
            for number, (image, label) in enumerate(zip(images, labels, strict=True)):
                pixels = np.moveaxis(image, 0, 2) if channels_first else image
                yield Example(f"{file}, {split} image {number}", pixels, label, split)

    return Source(fingerprint_of([file]), examples)


def _pairs(file: Path, keys: list[str]) -> dict[Split, tuple[str, str]]:
    """The names of each split's two arrays, such as `x_train` and `y_train`."""

    def named(words: set[str]) -> list[tuple[Split, str]]:
        return [(split_named(k) or "train", k) for k in keys if words.intersection(words_of(k))]

    labels = named(LABEL_WORDS)
    images = [pair for pair in named(IMAGE_WORDS) if pair not in labels]
    image_keys, label_keys = dict(images), dict(labels)
    is_clear = len(image_keys) == len(images) and len(label_keys) == len(labels)
    if not is_clear or "train" not in image_keys or "train" not in label_keys:
        raise BadInputError(
            f"{file} has the arrays {', '.join(keys)}. Call them images and labels, or "
            "train_images, train_labels, test_images and test_labels."
        )
    return {split: (key, label_keys[split]) for split, key in images if split in label_keys}


def _labels(file: Path, key: str, labels: np.ndarray) -> list[str]:
    labels = labels.reshape(len(labels), -1)
    if labels.shape[1] > 1:
        if not np.isin(labels, (0, 1)).all() or (labels.sum(1) != 1).any():
            raise BadInputError(f"{file} has several labels for an image in {key}. It needs one.")
        labels = labels.argmax(1)
    if labels.dtype.kind == "f":
        if (labels != labels.round()).any():
            raise BadInputError(f"{file} has fractions in {key}, which cannot be classes.")
        labels = labels.astype(int)
    names = labels.ravel().astype(str).tolist()
    return [""] * len(names) if set(names) == {"-1"} else names
