import pytest
import timm
import torch

from flrsp.attacks.inversion.span import attack
from flrsp.attacks.inversion.span.layers import placing_layers
from flrsp.attacks.target import Target
from tests.support.updates import capture_of, ssims, strided


def swin():
    shape = {"embed_dim": 48, "depths": (1, 1, 1), "num_heads": (3, 3, 3), "window_size": 4}
    return timm.create_model("swin_tiny_patch4_window7_224", img_size=16, num_classes=10, **shape)


def test_the_merging_layers_put_a_swins_tiles_in_place(monkeypatch):
    case, span = capture_of(swin), attack.Span(steps=200, restarts=0)
    placed = ssims(span, *case)[0]
    monkeypatch.setattr(attack, "placing_layers", lambda target: [])
    assert placed > max(0.8, ssims(span, *case)[0] + 0.2)


@pytest.mark.parametrize("model", [strided, "test_convnext", "test_vit"])
def test_other_models_need_no_placing(model):
    assert not placing_layers(Target(capture_of(model, side=32)[0], torch.device("cpu")))
