"""Working out what a folder on this machine holds, and where its labels are."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from flrsp.config.reading import BY_FOLDER, Labelling
from flrsp.data import cells
from flrsp.data.arrays import npz_file
from flrsp.data.files import is_image, visible_files, without_masks
from flrsp.data.finder import Finder
from flrsp.data.folders import LAYOUTS, by_folder
from flrsp.data.label_table import LabelTable
from flrsp.data.names import folded, is_container
from flrsp.data.source import Example, Skipped, Source, listed
from flrsp.data.table_labels import by_tables
from flrsp.errors import BadInputError

NO_IMAGE = "not an image that FLRSP reads"


def local_source(root: Path, labelling: Labelling, classes: Collection[str]) -> Source:
    """`classes` are those that the user named, if any."""
    if not root.exists():
        raise BadInputError(
            f"dataset: there is no folder {root}. Give photos, cifar10, a hub id such as "
            "owner/name, or a folder."
        )
    root, files = (root, visible_files(root)) if root.is_dir() else (root.parent, [root])
    if parquets := _with_suffix(files, {".parquet"}):
        from flrsp.data.parquet import has_images, parquet_folder  # pyarrow is slow to import

        if with_images := list(filter(has_images, parquets)):
            return parquet_folder(root, with_images, files, labelling.label_column)
    images = list(filter(is_image, files))
    if not images:
        return _only_archive(root, _with_suffix(files, {".npz"}))
    others = sorted(set(files) - set(images))
    images, masks = without_masks(root, images)
    finder = Finder(root, images) if _may_have_tables(labelling, others) else None
    tables = _label_tables(labelling, others, finder) if finder else []
    used = {table.file for table in tables}
    skipped = masks + [Skipped(str(file), NO_IMAGE) for file in others if file not in used]
    notes = []
    if finder and tables:
        source = _from_tables(root, images, tables, finder, labelling, classes)
        if source:
            return replace(source, skipped=[*skipped, *source.skipped])
        notes = [f"Classes are the folders. To take them from a table: labels={tables[0].file}"]
    examples = by_folder(root, images, classes)
    if not _has_classes(examples, classes):
        loose = next((example for example in examples if not example.label), examples[0])
        raise BadInputError(f"{loose.name} has no class. {LAYOUTS}")
    return listed(examples, skipped, notes)


def _with_suffix(files: list[Path], suffixes: set[str]) -> list[Path]:
    return [file for file in files if file.suffix.lower() in suffixes]


def _only_archive(root: Path, archives: list[Path]) -> Source:
    if len(archives) > 1:
        names = ", ".join(str(file.relative_to(root)) for file in archives)
        raise BadInputError(f"{root} holds several datasets. Set dataset to one of: {names}.")
    if not archives:
        raise BadInputError(f"{root} holds no images.")
    return npz_file(archives[0])


def _may_have_tables(labelling: Labelling, others: list[Path]) -> bool:
    if labelling.labels == BY_FOLDER:
        return False
    return bool(labelling.labels or labelling.label_column or _with_suffix(others, cells.SUFFIXES))


def _label_tables(labelling: Labelling, others: list[Path], finder: Finder) -> list[LabelTable]:
    if labelling.labels:
        files = [Path(labelling.labels)]
    else:  # a competition's sample submission has made-up labels
        files = [f for f in _with_suffix(others, cells.SUFFIXES) if "submi" not in f.name.lower()]
    tables = [table for file in files if (table := LabelTable.read(file, finder))]
    if not tables and (labelling.labels or labelling.label_column):
        what = f"{labelling.labels} has no" if labelling.labels else "No table has a"
        raise BadInputError(f"{what} column that names the images in {finder.root}.")
    return tables


def _has_classes(examples: list[Example], known: Collection[str]) -> bool:
    """Whether the training images lie in folders whose names could be classes."""
    labels = [example.label for example in examples if example.split == "train"]
    meaningful = {name for name in set(labels) if name in known or not is_container(name)} - {""}
    has_splits = len(labels) < len(examples)  # and then a folder of other images is no surprise
    return bool(meaningful) and (has_splits or 2 * labels.count("") < len(labels))


def _from_tables(
    root: Path,
    images: list[Path],
    tables: list[LabelTable],
    finder: Finder,
    labelling: Labelling,
    classes: Collection[str],
) -> Source | None:
    """None where the folders give classes, and no table that claims to have them disagrees."""
    in_folders = [] if labelling.labels or labelling.label_column else _try(root, images, classes)
    if in_folders:
        tables = [table for table in tables if len(table.usual_columns) == 1]
        if not tables:
            return None
    examples, missing = by_tables(images, tables, finder, labelling.label_column)
    pairs = {(a.label, b.label) for a, b in zip(in_folders, examples, strict=False)}
    pairs = {(folded(one), other) for one, other in pairs if one and other}
    if len({one for one, _ in pairs}) < len(pairs) or len({b for _, b in pairs}) < len(pairs):
        raise BadInputError(
            f"The folders in {root} and the table {tables[0].file} give different classes. Choose "
            f"with labels={BY_FOLDER} or labels={tables[0].file}."
        )
    if in_folders:
        return None
    names = ", ".join(str(table.file) for table in tables)
    return listed(examples, missing, [f"Labels are from {names}."])


def _try(root: Path, images: list[Path], classes: Collection[str]) -> list[Example]:
    """The images with the classes of their folders, if those give two or more."""
    try:
        examples = by_folder(root, images, classes)
    except BadInputError:
        return []
    several = len({example.label for example in examples} - {""}) > 1
    return examples if several and _has_classes(examples, classes) else []
