"""A folder of images: `CLASS/image`, or `train/CLASS/image` beside `test/CLASS/image`."""

import os
import unicodedata
from pathlib import Path

from flrsp.data.source import TEST_SPLITS, Example, Source, fingerprint_of, test_split_among
from flrsp.errors import BadInputError

# HEIC is listed so that it is refused by name, not passed over in silence.
SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"}
SUFFIXES |= {".ppm", ".pgm", ".jp2", ".heic", ".heif"}
CLUTTER = {"__macosx", "@eadir", "$recycle.bin", "thumbnails", "__pycache__"}


def visible_files(root: Path) -> list[Path]:
    """All files below `root`, in a fixed order, without hidden files and thumbnail folders."""

    def refuse(error: OSError) -> None:
        raise BadInputError(f"Cannot read {error.filename}: {error.strerror}.")

    def visible(names: list[str]) -> list[str]:
        return sorted(n for n in names if not n.startswith(".") and n.lower() not in CLUTTER)

    files: list[Path] = []
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        subfolders[:] = visible(subfolders)
        files.extend(map(Path(folder).joinpath, visible(names)))
    return files


def image_files(root: Path, files: list[Path] | None = None) -> list[Path]:
    images = [file for file in files or visible_files(root) if file.suffix.lower() in SUFFIXES]
    if not images:
        raise BadInputError(f"{root} holds no images.")
    return images


def image_folder(root: Path, files: list[Path]) -> Source:
    images = image_files(root, files)
    depth = len(root.parts)
    tops = {file.parts[depth] for file in images}
    has_splits = any(top.lower() == "train" for top in tops) and (
        {top.lower() for top in tops} <= {"train", *TEST_SPLITS}
        or all(len(f.parts) > depth + 2 for f in images if f.parts[depth].lower() == "train")
    )  # otherwise `train` is a class, as in a folder of vehicles
    test_split = test_split_among(tops) if has_splits else None
    examples = []
    for file in images:
        parts = file.parts[depth:]
        split, parts = (parts[0], parts[1:]) if has_splits else ("train", parts)
        if split.lower() in TEST_SPLITS and split != test_split:
            continue
        if len(parts) < 2 or (split.lower() != "train" and split != test_split):
            raise BadInputError(
                f"{file} has no class. Arrange images as CLASS/image, or as train/CLASS/image "
                "and test/CLASS/image."
            )
        label = unicodedata.normalize("NFC", parts[0])
        examples.append(Example(str(file), file, label, split == test_split))
    return Source(fingerprint_of(images), lambda: iter(examples))
