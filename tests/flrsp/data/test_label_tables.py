"""Labels in a table, as people and spreadsheets save it."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flrsp.errors import BadInputError
from tests.support.datasets import CLASSES, open_dataset, picture, put, sizes


def rows_of(files):
    return [("image_id", "age", "dx"), *((file.stem, "40", name) for file, name in files)]


def joined(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


SAVED = {
    "plain": lambda rows: joined(rows).encode(),
    "semicolons": lambda rows: joined(rows, ";", "\r\n").encode("utf-8-sig"),
    "unicode text": lambda rows: joined(rows, "\t", "\r\n").encode("utf-16"),
    "old mac": lambda rows: joined(rows, end="\r").encode(),
    "windows": lambda rows: joined([("Étiquettes", "", ""), *rows]).encode("cp1252"),
    "spaces": lambda rows: joined(rows, " , ", "\xa0\n").encode(),
    "quoted": lambda rows: joined([[f'"{cell}"' for cell in row] for row in rows]).encode(),
    "letter case": lambda rows: (joined(rows[:2]).upper() + joined(rows[2:])).encode(),
    "empty rows": lambda rows: joined(rows, end="\n,,\n\n").encode(),
    "title": lambda rows: ("Our labels, March 2026\n\n" + joined(rows)).encode(),
    "separator line": lambda rows: ("sep=;\n" + joined(rows, ";")).encode(),
    "row numbers": lambda rows: joined(
        [("", *rows[0]), *((str(n), *row) for n, row in enumerate(rows[1:]))]
    ).encode(),
    "no header": lambda rows: joined([(row[0], row[2]) for row in rows[1:]]).encode(),
    "first image missing": lambda rows: joined([rows[0], ("x9", "1", "cat"), *rows[1:]]).encode(),
    "other machine": lambda rows: joined(
        [rows[0], *((f"C:\\data\\{row[0]}.PNG", *row[1:]) for row in rows[1:])]
    ).encode(),
    "a column a class": lambda rows: joined(
        [("image", *CLASSES), *((r[0], *(f"{r[2] == c:d}.0" for c in CLASSES)) for r in rows[1:])]
    ).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_gives_the_same_dataset_however_it_was_saved(tmp_path, form):
    files = put(tmp_path, "images_part_1/a{n}.png") + put(tmp_path, "images_part_2/b{n}.png", 5, 10)
    (tmp_path / "labels.csv").write_bytes(SAVED[form](rows_of(files)))
    dataset = open_dataset(tmp_path)
    assert (dataset.classes, sizes(dataset)) == (CLASSES, (16, 0, 4))


def test_numbers_that_lost_their_zeros_find_their_files_and_are_not_taken_for_classes(tmp_path):
    files = put(tmp_path, "{n:05d}.png")
    rows = [(str(CLASSES.index(name)), str(int(file.stem))) for file, name in files]
    (tmp_path / "a.csv").write_text(joined([("kind", "id"), *rows]))
    assert sizes(open_dataset(tmp_path)) == (8, 0, 2)


def test_each_split_has_a_table_of_its_own_and_the_same_file_names(tmp_path):
    for split in ("train", "test"):
        lines = [{"file_name": f.name, "label": [c]} for f, c in put(tmp_path / split, "{n}.png")]
        (tmp_path / split / "metadata.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert sizes(open_dataset(tmp_path)) == (10, 0, 10)


def test_a_competitions_test_table_and_sample_submission_label_nothing(tmp_path):
    train, test = (rows_of(put(tmp_path / f"{s}_images", "{n}.png")) for s in ("train", "test"))
    (tmp_path / "train.csv").write_text(joined(train))
    (tmp_path / "test.csv").write_text(joined(row[:2] for row in test))
    (tmp_path / "sample_submission.csv").write_text(joined(test).replace("dog", "cat"))
    dataset = open_dataset(tmp_path)
    assert (sizes(dataset), dataset.held_out) == ((8, 0, 2), True)


def test_a_column_gives_the_splits(tmp_path):
    files, splits = put(tmp_path / "images", "{n}.png"), ["Train"] * 3 + ["val", "test"]
    rows = [(f.name, name, splits[n % 5]) for n, (f, name) in enumerate(files)]
    (tmp_path / "elsewhere.txt").write_text(joined([("file", "label", "split"), *rows], "\t"))
    dataset = open_dataset(tmp_path / "images", labels=str(tmp_path / "elsewhere.txt"))
    assert sizes(dataset) == (6, 2, 2)
    (tmp_path / "a.csv").write_text(joined([("file", "label", "split"), *rows]).replace("val", "x"))
    with pytest.raises(BadInputError, match="row 5, has the split 'x'"):
        open_dataset(tmp_path)


def test_what_is_ambiguous_is_refused_with_the_key_that_settles_it(tmp_path):
    rows = rows_of(put(tmp_path, "{n}.png"))
    (tmp_path / "a.csv").write_text(joined(rows).replace("dx", "finding"))
    with pytest.raises(BadInputError, match="label-column to one of: age, finding"):
        open_dataset(tmp_path)
    assert sizes(open_dataset(tmp_path, label_column="Finding")) == (8, 0, 2)
    (tmp_path / "a.csv").write_text(joined([*rows, ("0", "40", "dog")]))
    with pytest.raises(BadInputError, match=r"'cat' in .*row 2, and 'dog' in .*row 12"):
        open_dataset(tmp_path)


def test_folders_and_a_table_that_disagree_are_refused_until_one_is_chosen(tmp_path):
    rows = rows_of(put(tmp_path, "north/{n}.png") + put(tmp_path, "south/{n}.png", 5, 10))
    (tmp_path / "a.csv").write_text(joined(rows))
    with pytest.raises(BadInputError, match=r"labels=folders or labels=.*a\.csv"):
        open_dataset(tmp_path)
    assert open_dataset(tmp_path, labels="folders").classes == ("north", "south")
    assert sizes(open_dataset(tmp_path, labels=str(tmp_path / "a.csv"))) == (16, 0, 4)


def test_a_table_of_notes_beside_class_folders_changes_nothing(tmp_path):
    put(tmp_path, "{name}/{n}.png")
    pq.write_table(pa.table({"file_name": ["cat/0.png"], "site": ["x"]}), tmp_path / "n.parquet")
    assert sizes(open_dataset(tmp_path)) == (8, 0, 2)


def write_table(file, labels):
    images = []
    for number in range(len(labels)):
        picture(number % 2, number).save(buffer := io.BytesIO(), "png")
        images.append({"bytes": buffer.getvalue(), "path": None})
    file.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table({"image": images, "label": labels}), file)


def test_parquet_labels_may_be_lists_secret_or_minus_one(tmp_path):
    write_table(tmp_path / "train.parquet", [[-1], [1]] * 3)
    write_table(tmp_path / "validation.parquet", [-1, 1])
    write_table(tmp_path / "test.parquet", [-1] * 4)
    assert sizes(open_dataset(tmp_path)) == (6, 0, 2)
    write_table(tmp_path / "train.parquet", [[0, 1], [1]])
    with pytest.raises(BadInputError, match=r"row 0, has the label \[0, 1\]"):
        open_dataset(tmp_path)


@pytest.mark.parametrize("as_struct", [False, True])
def test_parquet_may_point_to_files_beside_it(tmp_path, as_struct):
    files = put(tmp_path, "images/{n}.png")
    paths = [str(file.relative_to(tmp_path)) for file, _ in files]
    images = [{"bytes": None, "path": path} for path in paths] if as_struct else paths
    table = pa.table({"image": images, "label": [name for _, name in files]})
    pq.write_table(table, tmp_path / "data.parquet")
    assert sizes(open_dataset(tmp_path)) == (8, 0, 2)


def test_two_configs_are_not_merged(tmp_path):
    for config in ("blood", "skin"):
        write_table(tmp_path / config / "train-00000-of-00001.parquet", ["a", "b"])
    with pytest.raises(BadInputError, match=r"one of: .*blood, .*skin"):
        open_dataset(tmp_path)
