import pytest
import timm
from safetensors.torch import save_file
from torch import nn

from flrsp.config.settings import Settings
from flrsp.experiments.run.preparation import prepare
from flrsp.model.head import spelled_out
from flrsp.model.layout import Layout
from tests.support.federations import tiny


@pytest.mark.parametrize(
    ("build", "trained"),
    [
        (lambda: timm.create_model("test_resnet"), ["fc"]),
        (lambda: timm.create_model("test_convnext"), ["head.fc"]),
        (lambda: timm.create_model("deit_tiny_distilled_patch16_224"), ["head", "head_dist"]),
        (lambda: nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.Softmax(1)), ["1"]),
        (lambda: nn.ModuleDict({k: nn.Linear(2, 2) for k in ("backbone", "a", "b")}), ["a", "b"]),
    ],
)
def test_backbone_freezes_all_but_the_classifier(build, trained):
    model = build()
    layout = Layout.of(model, spelled_out(["backbone"], model))
    assert list(layout.trained) == [
        f"{head}.{kind}" for head in trained for kind in ("weight", "bias")
    ]
    assert not layout.statistics


@pytest.mark.parametrize(
    ("given", "frozen", "batch"),
    [
        ({"dp-epsilon": "8", "pretrained": "true"}, ("backbone",), 256),
        ({"dp-epsilon": 8, "pretrained": True, "frozen": "!*", "batch-size": 2}, ("!*",), 2),
        ({"dp-epsilon": 8, "pretrained": True, "frozen": []}, (), 256),  # as a run stores it
        ({"dp-epsilon": "8", "pretrained": "false"}, (), 32),
        ({"pretrained": True}, (), 32),
    ],
)
def test_dp_from_trained_weights_fills_in_only_what_is_unset(given, frozen, batch):
    settings = Settings.parse(given)
    assert (settings.frozen, settings.batch_size) == (frozen, batch)
    assert Settings.parse(settings.values()) == settings


def test_a_run_records_the_head_and_its_learning_rate(tmp_path):
    save_file(prepare(tiny({"model": "test_resnet"})).model.state_dict(), tmp_path / "first")
    job = {"model": "test_resnet", "dp-epsilon": 8, "initial-weights": str(tmp_path / "first")}
    head, whole = (prepare(Settings.parse(job | {"frozen": f})).settings for f in ("", "!*"))
    assert (head.frozen, head.lr, whole.lr) == (("*", "!fc"), 0.01, 0.001)
    plain = prepare(Settings.parse(job | {"frozen": "backbone", "dp-epsilon": ""})).settings
    assert plain.lr == 0.005
