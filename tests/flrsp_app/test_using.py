"""From a folder to predictions."""

import csv
import json
import shutil

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from PIL import Image
from safetensors import safe_open
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from flrsp.config.privacy import epsilon, mechanism
from flrsp.errors import BadInputError, nearest
from flrsp.experiments.run.exporting import export_onnx, export_timm
from flrsp.experiments.run.lengthening import lengthen
from flrsp.experiments.run.preparation import prepare
from flrsp.experiments.run.trained import open_trained
from flrsp.model.evaluation import Evaluation
from flrsp.storage.run_folder import RunFolder
from tests.support.datasets import put
from tests.support.federations import assert_same_model, resume, tiny, train, weights
from tests.support.processes import flrsp

VIT = {"model": "test_vit", "image-size": 32, "model-args": "depth=2", "lr": 1e-3, "rounds": 4}
QUICKLY = {"local-epochs": 5, "mask-rate": 0, "augment": "none"}


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """A fifth of the test images are in the wrong folder, so that no accuracy is 100%."""
    root = tmp_path_factory.mktemp("images")
    put(root, "train/{name}/{n}.png", 30)
    put(root, "val/{name}/{n}.png", 4, first=100)
    put(root, "test/{name}/{n}.png", 8, first=200)
    put(root, "test/dog/{n}.png", 2, first=300)
    for split in root.iterdir():
        (split / "cat").rename(split / "=cat")
    return root


@pytest.fixture(scope="module")
def run(images, tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"), {"dataset": str(images), **VIT, **QUICKLY})


def right_share(images, classify):
    files = sorted(images.glob("test/*/*.png"))
    return np.mean([classify(Image.open(f).convert("RGB")) == f.parent.name for f in files])


def test_data_shows_the_classes_and_a_contact_sheet(images, tmp_path):
    output = flrsp("data", images, "max-train=40", "--out", tmp_path / "sheet")
    assert "Images at 16 px: 40 train, 8 validation, 20 test" in output
    assert np.asarray(Image.open(tmp_path / "sheet/contact-sheet.png")).std() > 20


def test_predict_repeats_the_runs_accuracy_and_names_what_it_cannot_read(run, images, tmp_path):
    (tmp_path / "cut.png").touch()
    out = tmp_path / "new/predictions.csv"
    output = flrsp("predict", run.path, images / "test", tmp_path / "cut.png", "--out", out, code=1)
    assert "cut.png: it is empty" in output
    *rows, unread = csv.DictReader(out.open())
    assert (list(unread), unread["class"]) == (["path", "class", "confidence"], "")
    assert {row["class"] for row in rows} == {"'=cat", "dog"}
    right = [row["class"].lstrip("'") == row["path"].split("/")[-2] for row in rows]
    assert np.mean(right) == run.metrics()[0][-1]["accuracy"] > 0.7


def test_timm_loads_the_export_with_the_runs_transform(run, images, tmp_path):
    export_timm(open_trained(run.path, False, ()), tmp_path)
    model = timm.create_model(f"local-dir:{tmp_path}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    names = model.pretrained_cfg["label_names"]
    share = right_share(images, lambda image: names[model(transform(image)[None]).argmax()])
    assert share == run.metrics()[0][-1]["accuracy"]


def test_onnx_runtime_repeats_the_runs_accuracy_and_loss(run, images, tmp_path):
    export_onnx(open_trained(run.path, False, ()), tmp_path)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    classes = json.loads((tmp_path / "config.json").read_text())["classes"]
    files = sorted(images.glob("test/*/*.png"))
    pixels = np.stack([Image.open(file).convert("RGB") for file in files]).transpose(0, 3, 1, 2)
    logits = torch.tensor(session.run(None, {"images": np.float32(pixels / 255)})[0])
    labels = torch.tensor([classes.index(file.parent.name) for file in files])
    last = run.metrics()[0][-1]
    assert (logits.argmax(1) == labels).double().mean() == last["accuracy"]
    assert torch.nn.functional.cross_entropy(logits, labels) == pytest.approx(last["loss"], 1e-4)


def test_the_best_model_is_chosen_on_validation_images_alone(run, tmp_path):
    rows = run.metrics()[0]
    best = max(rows, key=lambda row: (row["validation_accuracy"], -row["validation_loss"]))
    with safe_open(run.best_model, "pt") as file:
        assert file.metadata()["round"] == str(best["round"])
    assert f"that of round {best['round']}" in run.report.read_text()
    without = train(tmp_path, {"rounds": 1})
    with pytest.raises(BadInputError, match="no validation images"):
        open_trained(without.path, True, ())
    page = without.report.read_text()
    assert (page.count("<img"), "dp-delta" in page, "model-args" in page) == (1, False, False)


def test_the_scores_are_those_counted_by_hand():
    result = Evaluation(np.array([0, 0, 0, 1]), np.array([0, 0, 1, 1]), loss=0)
    scores = result.scores("abc", {"x": np.array([0, 1, 1, 2])})
    assert (scores.accuracy, scores.balanced_accuracy) == pytest.approx((3 / 4, 5 / 6))
    assert [(c.recall, c.precision) for c in scores.classes] == [(2 / 3, 1), (1, 0.5), (None, None)]
    assert scores.confusion == [(0, 0, 2), (0, 1, 1), (1, 1, 1)]
    assert scores.clients["x"].accuracy == pytest.approx((2 / 3 + 2) / 3)


def test_tensorboard_gets_each_rounds_metrics(run):
    logged = EventAccumulator(str(run.tensorboard)).Reload().Scalars("loss")
    expected = [row["loss"] for row in run.metrics()[0]]
    assert [event.value for event in logged] == pytest.approx(expected)


@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_a_lengthened_run_ends_as_a_longer_one_does(tmp_path, has_checkpoint):
    short, whole = (train(tmp_path / str(n), {"schedule": "constant", "rounds": n}) for n in (1, 3))
    if not has_checkpoint:
        short.checkpoint.unlink()
    for changes, cause in (
        ({"lr": 1}, "keeps its lr"),
        ({"rounds": 3, "dp-epsilon": 8}, "without"),
    ):
        with pytest.raises(BadInputError, match=cause):
            lengthen(short, changes)
    lengthen(short, {"rounds": 3})
    assert_same_model(resume(short.path), whole)
    assert [row["round"] for row in short.metrics()[0]] == [1, 2, 3]


def test_under_dp_more_rounds_need_a_budget_that_covers_them_all(tmp_path):
    run = train(tmp_path, {"dp-epsilon": 2, "rounds": 1, "max-train": 30})
    before = mechanism(run.settings(), 10)
    for changes in ({}, {"dp-epsilon": 2.01}):
        with pytest.raises(BadInputError, match="add dp-epsilon=") as refusal:
            lengthen(run, {"rounds": 3} | changes)
    enough = float(str(refusal.value).split("=")[-1].split()[0])
    lengthen(run, {"rounds": 3, "dp-epsilon": enough})
    spent = epsilon([before.spending(1), mechanism(run.settings(), 10).spending(2)], 1e-5)
    assert 2 < spent <= resume(run.path).metrics()[0][-1]["epsilon"] <= enough


@pytest.mark.flower
def test_the_command_lengthens_a_finished_run(run, tmp_path):
    copy = RunFolder(shutil.copytree(run.path, tmp_path / "run"))
    assert "2 classes: =cat, dog" in flrsp("resume", copy.path, "rounds=5")
    assert [row["round"] for row in copy.metrics()[0]] == [1, 2, 3, 4, 5]


def test_weights_for_other_classes_get_a_new_head(run):
    prepared = prepare(tiny(VIT | {"initial-weights": str(run.model)}))
    assert "has 2 classes, so the model gets a new head for 10" in prepared.notes[-1]
    assert prepared.model.pos_embed.equal(weights(run)["pos_embed"])


def test_a_size_that_a_vits_patches_do_not_fill_is_refused():
    with pytest.raises(BadInputError, match=r"only 33% of each picture\. Use 16 or 32"):
        prepare(tiny({"model": "test_vit", "image-size": 28}))


@pytest.mark.parametrize(
    ("word", "choice", "is_close"),
    [
        ("top-k", "first-block", False),
        ("resnet20", "resnet200", False),
        ("resnt18", "resnet18", True),
    ],
)
def test_only_a_close_word_is_suggested(word, choice, is_close):
    assert bool(nearest(word, [choice])) == is_close
