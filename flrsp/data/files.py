"""Finding the files below a folder, and the images among them."""

import os
from collections import defaultdict
from pathlib import Path

from flrsp.data.names import is_container, is_masks, words_of
from flrsp.data.source import Skipped
from flrsp.errors import BadInputError

SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"}
SUFFIXES |= {".ppm", ".pgm", ".jp2", ".heic", ".heif", ".dcm", ".dicom", ".ima"}
CLUTTER = {"__macosx", "@eadir", "$recycle.bin", "thumbnails", "__pycache__"}
CLUTTER |= {"thumbs.db", "desktop.ini", "dicomdir"}
DICOM_PREAMBLE = 128
MASK_ENDINGS = ("_mask", "-mask", "_segmentation")


def visible_files(root: Path) -> list[Path]:
    """All files below `root`, in a fixed order, without hidden files and thumbnail folders.

    Links to folders are followed last, and only to folders that have not been seen.
    """

    def refuse(error: OSError) -> None:
        raise BadInputError(f"Cannot read {error.filename}: {error.strerror}.")

    def visible(names: list[str]) -> list[str]:
        return sorted(n for n in names if not n.startswith(".") and n.lower() not in CLUTTER)

    seen, found, starts = set(root.resolve().parents), {}, [root]
    for start in starts:
        for name, subfolders, names in os.walk(start, onerror=refuse):
            folder = Path(name)
            if (real := folder.resolve()) in seen:
                subfolders.clear()
                continue
            seen.add(real)
            subfolders[:] = visible(subfolders)
            starts += filter(Path.is_symlink, map(folder.joinpath, subfolders))
            found[folder] = visible(names)
    return [folder / name for folder in sorted(found) for name in found[folder]]


def is_dicom(file: Path) -> bool:
    try:
        with file.open("rb") as opened:
            return opened.read(DICOM_PREAMBLE + 4)[DICOM_PREAMBLE:] == b"DICM"
    except OSError:
        return False


def is_image(file: Path) -> bool:
    """Scanners write DICOM files with no suffix, or with a number for one."""
    suffix = file.suffix.lower()
    return suffix in SUFFIXES or (not suffix.strip(".0123456789") and is_dicom(file))


def image_files(root: Path) -> list[Path]:
    images = list(filter(is_image, visible_files(root)))
    if not images:
        raise BadInputError(f"{root} holds no images.")
    return images


def without_masks(root: Path, images: list[Path]) -> tuple[list[Path], list[Skipped]]:
    """A mask is in a folder such as `masks` beside one such as `images` or below the pictures
    that it belongs to, or is `x_mask.png` beside `x.png`. A class called `mask` is none."""
    stems = defaultdict(set)
    for file in images:
        stems[file.parent].add(file.stem.lower())
    folders = {above for folder in stems for above in (folder, *folder.parents)}
    folders = {folder for folder in folders if root in folder.parents}
    hold_pictures = {f.parent for f in folders if is_container(f.name) or _is_twin(f)}
    hold_pictures |= set(stems)
    masks = {f for f in folders if is_masks(f.name) and f.parent in hold_pictures}
    of_masks = {folder for folder in stems if masks.intersection((folder, *folder.parents))}

    def is_mask(file: Path) -> bool:
        stem, folder = file.stem.lower(), file.parent
        return folder in of_masks or any(
            ending in stem and stem.partition(ending)[0] in stems[folder] for ending in MASK_ENDINGS
        )

    skipped = [Skipped(str(file), "a segmentation mask") for file in images if is_mask(file)]
    names = {each.name for each in skipped}
    return [file for file in images if str(file) not in names], skipped


def _is_twin(folder: Path) -> bool:
    """As in `trout/trout`, which has `trout/trout GT` beside it."""
    return words_of(folder.name) == words_of(folder.parent.name)
