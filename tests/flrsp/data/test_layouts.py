"""Folders and arrays as public datasets lay them out."""

import numpy as np
import pytest

from flrsp.data.summary import long_form, require_trainable
from flrsp.errors import BadInputError
from tests.support.datasets import CLASSES, open_dataset, picture, put, sizes

LAYOUTS = {
    "split words": (["Training/{name}", "Testing/{name}"], (10, 0, 10)),
    "three splits": (["train/{name}", "Valid/{name}", "TEST/{name}"], (10, 10, 10)),
    "wrapped": (["archive/pets/train/{name}", "archive/pets/val/{name}"], (10, 0, 10)),
    "only wrapped": (["PetImages/{name}"], (8, 0, 2)),
    "doubled": (
        ["seg_train/seg_train/{name}", "seg_test/seg_test/{name}", "seg_pred/seg_pred"],
        (10, 0, 10),
    ),
    "letter case": (["train/{name}", "test/{NAME}"], (10, 0, 10)),
    "unlabelled test": (["train/{name}", "val/{name}", "test"], (10, 0, 10)),
    "unlabelled and nested": (["train/{name}/images", "val/{name}", "test/images"], (10, 0, 10)),
    "splits in classes": (["{name}/train", "{name}/test"], (10, 0, 10)),
    "masks beside": (["{name}/images", "{name}/masks"], (8, 0, 2)),
    "masks apart": (["images/{name}", "masks/{name}"], (8, 0, 2)),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_image_gets_its_class_and_split(tmp_path, name):
    folders, expected = LAYOUTS[name]
    for number, folder in enumerate(folders):
        put(tmp_path, folder + "/{n}.png", first=10 * number)
    dataset = open_dataset(tmp_path)
    assert (dataset.classes, sizes(dataset)) == (CLASSES, expected)
    assert len(dataset.labels) + len(dataset.about.skipped) == 10 * len(folders)


def test_a_class_called_mask_is_kept_and_a_file_called_so_is_not(tmp_path):
    for kind, name in enumerate(("mask", "no mask")):
        (tmp_path / name).mkdir()
        for file in ("a.png", "b.png", "a_mask.png"):
            picture(kind).save(tmp_path / name / file)
    dataset = open_dataset(tmp_path)
    assert (dataset.classes, len(dataset.labels)) == (("mask", "no mask"), 4)


def test_a_link_that_loops_adds_nothing_and_one_that_leads_out_is_followed(tmp_path):
    put(tmp_path / "store", "{name}/{n}.png")
    (tmp_path / "data").mkdir()
    for name in CLASSES:
        (tmp_path / "data" / name).symlink_to(tmp_path / "store" / name)
    (tmp_path / "store/cat/all").symlink_to("..")
    (tmp_path / "store/dog/top").symlink_to("/")
    assert (
        sizes(open_dataset(tmp_path / "store"))
        == sizes(open_dataset(tmp_path / "data"))
        == (8, 0, 2)
    )


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        (["images_part_1", "images_part_2"], "has no class.*labels=FILE"),
        (["Training", "Testing"], "has no class"),
        (["train/{name}", "test/{name}", "copy/{name}"], "'copy'.*no training, validation or test"),
        (["train/{name}", "test/{name}s"], "'cats', 'dogs', but none to train on"),
    ],
)
def test_what_cannot_be_right_is_refused(tmp_path, folders, cause):
    for number, folder in enumerate(folders):
        put(tmp_path, folder + "/{n}.png", first=10 * number)
    with pytest.raises(BadInputError, match=cause):
        require_trainable(open_dataset(tmp_path))


def test_the_summary_names_damaged_repeated_and_blank_files(tmp_path):
    put(tmp_path, "train/{name}/{n}.png")
    put(tmp_path, "test/{name}/{n}.png", count=1)
    picture(0, 3).save(tmp_path / "train/dog/twin.png")
    picture(0).point(lambda level: 0).save(tmp_path / "train/cat/black.png")
    (tmp_path / "train/cat/cut.png").write_bytes(b"")
    (tmp_path / "notes.txt").touch()
    text = "\n".join(long_form(open_dataset(tmp_path))).replace(str(tmp_path), "")
    for expected in (
        "cat             6           1",
        "1 skipped (it cannot be read):\n  /train/cat/cut.png: it is empty",
        "1 skipped (not an image that FLRSP reads):\n  /notes.txt",
        "1 duplicate(s) across train and test:\n  /train/cat/0.png",
        "1 duplicate(s) with another class:\n  /train/dog/twin.png",
        "1 blank:\n  /train/cat/black.png",
    ):
        assert expected in text


def test_blank_pictures_are_refused(tmp_path):
    for file, _ in put(tmp_path, "{name}/{n}.png"):
        picture(0).point(lambda level: 255).save(file)
    with pytest.raises(BadInputError, match=r"Every training image .* is blank"):
        require_trainable(open_dataset(tmp_path))


def test_validation_images_leave_the_digest_alone_and_can_be_held_out(tmp_path):
    put(tmp_path, "train/{name}/{n}.png")
    put(tmp_path, "test/{name}/{n}.png", first=10)
    held = open_dataset(tmp_path, validation=0.4)
    assert sizes(held) == (6, 4, 10)
    put(tmp_path, "eval/{name}/{n}.png", first=20, side=24)
    assert open_dataset(tmp_path).digest == held.digest


@pytest.mark.parametrize(
    "names", [("{}_images", "{}_labels"), ("x_{}", "y_{}")], ids=["medmnist", "keras"]
)
@pytest.mark.parametrize("shape", ["grey", "channels first", "channels last, floats, one-hot"])
def test_arrays_in_an_npz_file(tmp_path, names, shape):
    labels = np.arange(6) % 2
    images = np.stack([picture(kind, seed) for seed, kind in enumerate(labels)])
    if shape == "channels first":
        images, labels = np.stack([images] * 3, 1), labels[:, None]
    elif shape != "grey":
        images, labels = np.stack([images] * 3, 3) / 255, np.eye(2)[labels]
    arrays = zip(names, (images, labels), strict=True)
    np.savez(tmp_path / "a.npz", **{n.format(s): a for n, a in arrays for s in ("train", "test")})
    assert sizes(open_dataset(tmp_path)) == sizes(open_dataset(tmp_path / "a.npz")) == (6, 0, 6)


def test_an_npz_file_with_pickles_or_unclear_names_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", images=np.array([{}]), labels=[0])
    np.savez(tmp_path / "b.npz", np.zeros((2, 8, 8)), [0, 1])
    for name, cause in (("a.npz", "pickle"), ("b.npz", "arr_0, arr_1"), ("", "a.npz, b.npz")):
        with pytest.raises(BadInputError, match=cause):
            open_dataset(tmp_path / name)
