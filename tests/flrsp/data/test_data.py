import io

import datasets
import huggingface_hub
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from flrsp.config.files import read_words
from flrsp.config.settings import Settings
from flrsp.data import photos
from flrsp.data.partition import partition
from flrsp.errors import BadInputError
from tests.support.datasets import open_dataset


def png(level):
    file = io.BytesIO()
    Image.new("RGB", (8, 8), (level,) * 3).save(file, "png")
    return file.getvalue()


def table(labels):
    features = {"img": datasets.Image(), "label": datasets.ClassLabel(names=["z", "a", "m"])}
    images = [{"bytes": png(10 * label), "path": None} for label in labels]
    return datasets.Dataset.from_dict({"img": images, "label": labels}, datasets.Features(features))


def assert_is_the_table(dataset):
    assert dataset.classes == ("z", "a", "m")
    assert dataset.labels[dataset.train].tolist() == [2, 0, 1]
    assert dataset.images[dataset.train, 0, 0, 0].tolist() == [20, 0, 10]
    assert dataset.labels[dataset.test].tolist() == [1]
    assert not dataset.held_out


def test_parquet_files_keep_their_splits_and_class_order(tmp_path):
    table([2, 0, 1]).to_parquet(tmp_path / "train-00000.parquet")
    table([1]).to_parquet(tmp_path / "test.parquet")
    assert_is_the_table(open_dataset(tmp_path))


def test_a_hub_dataset_is_fetched_once_for_each_config_and_revision(monkeypatch):
    asked, newest = [], ["a" * 40]
    splits = datasets.DatasetDict(train=table([2, 0, 1]), validation=table([1]))

    def load_dataset(name, config, revision):
        asked.append((name, config, revision[0]))
        return splits

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: f"/x/{newest[0]}")
    first = open_dataset("cifar10")
    assert_is_the_table(first)
    assert_is_the_table(open_dataset("uoft-cs/cifar10", side=8))
    newest[0] = "b" * 40
    assert open_dataset(first.name).name == "uoft-cs/cifar10@" + "a" * 40
    open_dataset("cifar10")
    open_dataset(read_words(["dataset=owner/set:skin"])["dataset"])
    cifar = "uoft-cs/cifar10"
    assert asked == [(cifar, None, "a"), (cifar, None, "b"), ("owner/set", "skin", "b")]


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(BadInputError, match=r"no folder .*nowhere"):
        open_dataset(tmp_path / "nowhere")


@pytest.mark.parametrize("name", photos.CLASSES)
def test_no_pixel_of_a_photograph_is_in_both_splits(name):
    used = np.zeros((2, 1500, 1500), bool)
    for test in (False, True):
        for left, top, right, bottom in photos.boxes(name, test):
            used[int(test), top:bottom, left:right] = True
    assert used.any((1, 2)).all()
    assert not used.all(0).any()


@given(st.integers(1, 30), st.sampled_from(["", 0.01, 1]), st.integers(0, 99), st.integers(1, 300))
def test_every_image_goes_to_exactly_one_client(clients, alpha, seed, most):
    values = {"clients": clients, "dirichlet-alpha": alpha, "seed": seed, "max-train": most}
    dataset = open_dataset("photos", **values)
    shares = partition(dataset, Settings.parse(values))
    assert len(shares) == clients
    assert sorted(np.concatenate(shares)) == dataset.train.tolist()


def test_a_small_alpha_gives_each_class_mostly_to_one_client():
    dataset = open_dataset("photos")

    def concentration(alpha):
        shares = partition(dataset, Settings.parse({"dirichlet-alpha": alpha}))
        counts = np.array([np.bincount(dataset.labels[s], minlength=10) for s in shares])
        return (counts.max(0) / counts.sum(0)).mean()

    assert concentration(0.01) > 0.9
    assert concentration("") < 0.3
