"""What a dataset holds and what was left out, in words; and what cannot be right about it."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from flrsp.data.dataset import Dataset
from flrsp.data.index import TRAIN
from flrsp.errors import BadInputError

NAMED_CLASSES = 12
"""In the short form."""
NAMED_FILES = 10
"""For each finding, in the long form. The short one names the first."""


def require_trainable(dataset: Dataset) -> None:
    name, about = dataset.name, dataset.about
    if len(dataset.classes) < 2 or not len(dataset.train) or not len(dataset.test):
        raise BadInputError(
            f"dataset={name} needs two classes or more, with images to train on and to test on. "
            f"It has {len(dataset.labels)} images of {', '.join(dataset.classes)}."
        )
    is_trained = np.array(about.splits) == TRAIN
    untrained = np.setdiff1d(dataset.labels[~is_trained], dataset.labels[is_trained])
    if len(untrained):
        names = ", ".join(f"'{dataset.classes[label]}'" for label in untrained[:NAMED_CLASSES])
        raise BadInputError(
            f"dataset={name} has test or validation images of {names}, but none to train on. "
            "Correct the name, or add training images."
        )
    if np.isin(dataset.train, about.blank).all():
        hint = " Is pixel-range right?" if about.reading.pixel_range else ""
        raise BadInputError(
            f"Every training image of dataset={name} is blank, such as "
            f"{about.names[int(dataset.train[0])]}.{hint}"
        )


def splits_of(dataset: Dataset) -> dict[str, np.ndarray]:
    splits = {"train": dataset.train, "validation": dataset.validation, "test": dataset.test}
    return {name: indices for name, indices in splits.items() if len(indices)}


def short_form(dataset: Dataset) -> list[str]:
    lines = [f"{title}, such as {files[0]}" for title, files in findings(dataset)]
    return [*outline(dataset), *lines]


def long_form(dataset: Dataset) -> list[str]:
    splits, classes = splits_of(dataset), dataset.classes
    counts = [np.bincount(dataset.labels[own], minlength=len(classes)) for own in splits.values()]
    width = max(map(len, (*classes, "Class")))
    lines = [*outline(dataset), "", "Class".ljust(width) + "".join(f"{s:>12}" for s in splits)]
    for name, row in zip(classes, np.transpose(counts), strict=True):
        lines.append(name.ljust(width) + "".join(f"{count:>12,}" for count in row))
    found = list(findings(dataset))
    for title, files in found:
        lines += ["", f"{title}:", *(f"  {file}" for file in files[:NAMED_FILES])]
        if len(files) > NAMED_FILES:
            lines.append(f"  and {len(files) - NAMED_FILES:,} more")
    return lines if found else [*lines, "", "Nothing was skipped, repeated or blank."]


def outline(dataset: Dataset) -> list[str]:
    classes = dataset.classes
    names = ", ".join(classes[:NAMED_CLASSES]) + (" ..." if len(classes) > NAMED_CLASSES else "")
    counts = ", ".join(f"{len(own):,} {name}" for name, own in splits_of(dataset).items())
    lines = [f"{len(classes):,} classes: {names}", f"Images at {dataset.side} px: {counts}"]
    if dataset.held_out:
        lines.append(f"No test split: {len(dataset.test)} images are held out.")
    if pixel_range := dataset.about.reading.pixel_range:
        lines.append(
            "Deep images go from black to white over pixel-range={:g},{:g}".format(*pixel_range)
        )
    return lines + dataset.about.notes


def findings(dataset: Dataset) -> Iterator[tuple[str, list[str]]]:
    """Each kind of trouble with its count, and the files that have it."""
    about, kinds = dataset.about, defaultdict(list)
    for name, cause, detail in about.skipped:
        kinds[f"skipped ({cause})"].append(f"{name}: {detail}" if detail else name)
    split_of = {i: name for name, own in splits_of(dataset).items() for i in own.tolist()}
    first: dict[int, int] = {}
    for index in sorted(split_of):
        earlier = first.setdefault(about.identities[index], index)
        if earlier != index:
            splits = sorted({split_of[earlier], split_of[index]}, reverse=True)
            where = f"within {splits[0]}" if len(splits) == 1 else f"across {' and '.join(splits)}"
            pair = f"{about.names[index]} = {about.names[earlier]}"
            kinds[f"duplicate(s) {where}"].append(pair)
            if dataset.labels[earlier] != dataset.labels[index]:
                kinds["duplicate(s) with another class"].append(pair)
    if blank := [about.names[index] for index in about.blank if index in split_of]:
        kinds["blank"] = blank
    return ((f"{len(files):,} {kind}", files) for kind, files in kinds.items())
