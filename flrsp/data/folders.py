"""Classes and splits from the folders that images lie in."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from unicodedata import normalize

from flrsp.data.names import SPLITS, folded, is_container, split_named
from flrsp.data.source import Example, Split
from flrsp.errors import BadInputError

Trail = tuple[str, ...]
"""The names of the folders on the way to an image, as far as they have yet to be explained."""
Trails = dict[Path, Trail]
LAYOUTS = (
    "Arrange images as CLASS/image, or as train/CLASS/image and test/CLASS/image; or name a table "
    "of file names and classes with labels=FILE."
)


def by_folder(root: Path, images: list[Path], known: Collection[str] = ()) -> list[Example]:
    """An image that is in no class gets no label. `known` names are classes, whatever they say."""
    classes = set(map(folded, known))
    trails = {folder: folder.relative_to(root).parts for folder in {i.parent for i in images}}
    places: dict[Path, tuple[str, Split]] = dict.fromkeys(trails, ("", "train"))
    for split, own in _by_split(root, _unwrapped(trails, classes)):
        for folder, trail in _unwrapped(own, classes, inside_split=True).items():
            places[folder] = normalize("NFC", trail[0]) if trail else "", split
    trained = {folded(label) for label, split in places.values() if split == "train"} | classes
    for folder, (label, split) in places.items():  # such as test/images/1.jpg
        if folded(label) not in trained and (is_container(label) or label.lower() == "unknown"):
            places[folder] = "", split
    return [Example(str(file), file, *places[file.parent]) for file in images]


def _unwrapped(trails: Trails, classes: set[str], inside_split: bool = False) -> Trails:
    """Without the folders that hold everything, as an unpacked archive leaves them."""
    while True:
        inner = [trail for trail in trails.values() if trail]
        tops = {trail[0] for trail in inner}
        if len(tops) != 1 or all(len(trail) == 1 for trail in inner):
            return trails
        (top,) = tops
        if folded(top) in classes or (
            inside_split and not is_container(top) and not split_named(top)
        ):
            return trails
        trails = {folder: trail[1:] for folder, trail in trails.items()}


def _by_split(root: Path, trails: Trails) -> list[tuple[Split, Trails]]:
    trails = {folder: trail for folder, trail in trails.items() if trail}
    if not _starts_with_splits(trails):
        if not _has_splits_in_classes(trails):
            return [("train", trails)]
        trails = {folder: (trail[1], trail[0]) for folder, trail in trails.items()}
    tops: dict[str, Trails] = defaultdict(dict)
    for folder, trail in sorted(trails.items()):
        tops[trail[0]][folder] = trail[1:]
    splits: list[tuple[Split, Trails]] = []
    for top, own in tops.items():
        if split := split_named(top):
            splits.append((split, own))
        elif len(set(own.values())) > 1:  # otherwise it has no classes, and is left out
            raise BadInputError(
                f"The folder '{top}' in {root} has classes, but is no training, validation or test "
                "split like those beside it. Move it away, or into one of them."
            )
    return splits


def _starts_with_splits(trails: Trails) -> bool:
    """`train` may also be a class, as in a folder of vehicles."""
    tops = {trail[0]: split_named(trail[0]) for trail in trails.values()}
    training = [trail for trail in trails.values() if tops[trail[0]] == "train"]
    if not training:
        return False
    if len(set(tops.values())) > 1 and all(tops.values()):
        return True
    is_plain = any(trail[0].lower() in SPLITS for trail in training)
    has_partner = bool({"test", "validation"} & set(tops.values()))
    return all(len(trail) > 1 for trail in training) and (is_plain or has_partner)


def _has_splits_in_classes(trails: Trails) -> bool:
    """As in `cat/train/1.jpg`."""
    splits = {split_named(trail[1]) if len(trail) > 1 else None for trail in trails.values()}
    return "train" in splits and None not in splits
