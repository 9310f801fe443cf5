import numpy as np
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from flrsp.clients.training.batches import augment, draw_steps
from tests.support.federations import tiny


@given(st.integers(1, 100), st.integers(1, 40))
def test_a_fedavg_epoch_uses_each_image_once_in_even_batches(images, batch_size):
    steps = draw_steps(np.arange(images), tiny({"batch-size": batch_size}), 0, "0", 1)
    sizes = [len(step) for step in steps]
    assert sorted(np.concatenate(steps)) == list(range(images))
    assert max(sizes) <= min(batch_size, min(sizes) + 1)


def test_fedsgd_walks_through_an_epoch_before_it_repeats_an_image():
    settings = tiny({"algorithm": "fedsgd", "batch-size": 4})
    steps = [draw_steps(np.arange(13), settings, 0, "0", r)[0] for r in range(1, 5)]
    assert len(set(np.concatenate(steps[:3]))) == 12
    assert len(steps[3]) == 4


def test_augmentation_is_a_reflected_shift_and_a_mirror():
    image = torch.arange(256).reshape(1, 1, 16, 16).byte()
    padded = F.pad(image, (2, 2, 2, 2), "reflect")[0]
    crops = [padded[:, y : y + 16, x : x + 16] for y in range(5) for x in range(5)]
    expected = {view.numpy().tobytes() for crop in crops for view in (crop, crop.flip(-1))}
    views = augment(image.repeat(1000, 1, 1, 1), "crop-flip", np.random.default_rng(0))
    assert {view.numpy().tobytes() for view in views} == expected
