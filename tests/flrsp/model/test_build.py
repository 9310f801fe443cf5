from copy import deepcopy

import numpy as np
import pytest
import torch

from flrsp.errors import BadInputError
from flrsp.experiments.run.preparation import prepare
from flrsp.model.network import Network
from tests.support.federations import tiny


def test_model_args_reach_timm():
    arguments = "patch_size=4, depth=2,qkv_bias=false,act_layer=relu"
    model = prepare(tiny({"model": "test_vit", "image-size": 32, "model-args": arguments})).model
    assert (model.patch_embed.patch_size, len(model.blocks)) == ((4, 4), 2)
    assert model.blocks[0].attn.qkv.bias is None
    assert isinstance(model.blocks[0].mlp.act, torch.nn.ReLU)


def test_model_args_mean_the_same_as_text_and_as_a_table():
    table = tiny({"model-args": {"depth": 6, "act_layer": "gelu", "dims": [8, 16]}})
    assert table == tiny({"model-args": "dims=[8, 16],act_layer=gelu,depth=6"})
    assert table.but({}) == table


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model-args": "depth"}, "NAME=VALUE"),
        ({"model-args": "depth=print(1)"}, "NAME=VALUE"),
        ({"model-args": "a=1)(b=2"}, "NAME=VALUE"),
        ({"model-args": "checkpoint_path='x'"}, "loads files"),
        ({"model-args": "num_classes=3"}, "follows from the dataset"),
        ({"model-args": "no_such_argument=1"}, "no_such_argument"),
        ({"model": "test_vit", "model-args": "embed_dim=640000"}, "500,000,000 values"),
        ({"local-epochs": 10**9}, "local-epochs=1000000000"),
    ],
)
def test_what_cannot_be_built_or_trained_is_refused(changes, message):
    with pytest.raises(BadInputError, match=message):
        prepare(tiny(changes))


def test_a_model_that_caches_what_it_derives_sees_new_weights():
    """LeViT keeps its attention biases while in evaluation mode."""
    prepared, cpu = prepare(tiny({"model": "levit_128s", "image-size": 64})), torch.device("cpu")
    used, fresh = (Network.for_job(prepared.job, deepcopy(prepared.model), cpu) for _ in range(2))
    new, trained = used.weights.numpy().copy(), used.layout.trained_size
    new[:trained] += np.random.default_rng(0).normal(0, 0.05, trained).astype(np.float32)
    assert used.gives_numbers()
    used.load(new)
    fresh.weights.copy_(torch.from_numpy(new))
    fresh.model.train().eval()
    images = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        assert used.logits(images).equal(fresh.logits(images))
