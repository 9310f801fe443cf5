"""What the usual names of folders, files and columns mean."""

import re
from collections.abc import Iterable
from functools import lru_cache
from unicodedata import normalize

from flrsp.data.source import Split

SPLITS: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "trainset", "trainval"), "train"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "valset"), "validation"),
    **dict.fromkeys(("dev", "eval", "evaluation"), "validation"),
}
CONTAINERS = {"image", "images", "img", "imgs", "photos", "pictures", "data", "dataset", "files"}
CONTAINERS |= {"part", "batch", "chunk", "shard", "fold", "set", "jpg", "jpeg", "png", "unlabeled"}
CONTAINERS |= {"unlabelled"}
"""Words for folders that merely hold images."""
MASKS = {"mask", "masks", "segmentation", "segmentations", "annotations", "gt", "labels"}
MASKS |= {"groundtruth"}
INVISIBLE = dict.fromkeys([0x00, 0xAD, 0x200B, 0x200E, 0x200F, 0xFEFF])
"""NUL, the soft hyphen, the space of no width, the marks of direction and of byte order."""


@lru_cache(maxsize=4096)
def words_of(name: str) -> tuple[str, ...]:
    """`seg_train`, `TrainImages` and `train2017` all have the word `train`."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name)
    return tuple(re.findall(r"[^\W\d_]+", spaced.lower()))


def split_named(name: str) -> Split | None:
    splits = {SPLITS[word] for word in words_of(name) if word in SPLITS}
    return splits.pop() if len(splits) == 1 else None


def split_in(parts: Iterable[str]) -> Split | None:
    """The first that one of a path's parts names."""
    return next(filter(None, map(split_named, parts)), None)


def is_container(name: str) -> bool:
    """As `images_part_1` and `test` are, and `cat` and `7` are not."""
    words = words_of(name)
    return bool(words) and all(word in CONTAINERS or word in SPLITS for word in words)


def is_masks(name: str) -> bool:
    words = words_of(name)
    return "".join(words) in MASKS or words[-1:] in (("gt",), ("masks",))


def tidy(label: str) -> str:
    """Without the differences that nobody can see."""
    return " ".join(normalize("NFC", label).translate(INVISIBLE).split())


def folded(label: str) -> str:
    """Equal for two spellings of one class. Single letters keep their case, as in handwriting."""
    label = normalize("NFKC", tidy(label)).rstrip(".")
    return label.casefold() if len(label) > 1 else label
