import pytest
import torch
from torch import nn

from flrsp.errors import BadInputError
from flrsp.model.layout import Layout


def model():
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(2, 3))


def test_statistics_are_shared_and_counters_are_not():
    layout = Layout.of(model())
    assert list(layout.statistics) == ["1.running_mean", "1.running_var"]
    assert (layout.trained_size, layout.shared_size, layout.size) == (33, 37, 37)


def test_frozen_tensors_and_statistics_lie_outside_an_update():
    layout = Layout.of(model(), ["*", "!3"])
    assert list(layout.trained) == ["3.weight", "3.bias"]
    assert (layout.shared_size, layout.size) == (9, 37)
    assert not Layout.of(model(), batchnorm="frozen").statistics


@pytest.mark.parametrize(("frozen", "message"), [("3.wieght", "'3.weight'"), ("*", "nothing")])
def test_useless_frozen_patterns_are_refused(frozen, message):
    with pytest.raises(BadInputError, match=message):
        Layout.of(model(), [frozen])


def test_a_bound_vector_is_the_model():
    net = model()
    layout = Layout.of(net)
    flat = layout.bind(net)
    flat.copy_(torch.arange(37.0))
    assert net[3].bias.tolist() == [30, 31, 32]
    assert net[1].running_var.tolist() == [35, 36]
