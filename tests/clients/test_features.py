"""Training a head on kept features, against running the backbone in every step."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from flrsp.clients.node import Node
from flrsp.clients.simulated import SharedByClients, Simulated
from flrsp.clients.training.batches import Batch, fixed_views
from flrsp.clients.training.features import views_to_keep
from flrsp.experiments.run.preparation import prepare
from flrsp.model import feature_cache
from flrsp.model.backbone import PROBE_IMAGES, frozen_backbone
from flrsp.model.network import Network
from flrsp.storage.files import cache_folder
from tests.support.federations import assert_same_model, resume, stop_in_round, tiny, train, weights

HEAD = {"model": "test_vit", "image-size": 32, "frozen": "*,!head", "rounds": 4, "lr": 0.01}


@pytest.fixture(autouse=True)
def cache():
    for file in cache_folder().glob("*.features"):
        file.unlink()
    return cache_folder()


def client_of(changes):
    prepared = prepare(tiny(HEAD | changes))
    node = Node(Simulated(SharedByClients(prepared.settings, prepared.dataset), 0))
    return node.client(prepared.job, 0), prepared.first_broadcast().weights


@pytest.mark.parametrize("algorithm", ["fedavg", "fedsgd"])
def test_kept_features_give_the_model_and_the_scores_of_recomputed_ones(tmp_path, algorithm):
    job = HEAD | {"augment": "none", "algorithm": algorithm, "rounds": 6}
    kept, recomputed = (train(tmp_path / str(views), job | {"views": views}) for views in (2, 0))
    torch.testing.assert_close(weights(kept), weights(recomputed), atol=1e-4, rtol=1e-3)
    prepared = prepare(tiny(job))
    prepared.model.load_state_dict(weights(kept))
    network, data = (
        Network.for_job(prepared.job, prepared.model, torch.device("cpu")),
        prepared.dataset,
    )
    test = [(torch.tensor(data.images[data.test]), torch.tensor(data.labels[data.test]))]
    assert kept.metrics()[0][-1]["loss"] == pytest.approx(network.evaluate(test).loss)


def watched_client(changes):
    """With a list of the images that go through its backbone."""
    client, first = client_of(changes)
    seen = []
    client.bench.network.model.patch_embed.register_forward_pre_hook(
        lambda layer, inputs: seen.extend(inputs[0])
    )
    return client, first, seen


def test_the_backbone_runs_in_the_first_round_only_unless_its_weights_change():
    client, first, seen = watched_client({})
    for server_round in (1, 2, 3):
        client.update(first, server_round)
        assert len(seen) == 2 * (20 + PROBE_IMAGES)
    client.update(first + 0.01, 4)
    assert len(seen) == 4 * (20 + PROBE_IMAGES)


def test_another_run_takes_the_features_from_the_cache_if_they_are_the_same(cache):
    def update_and_images_computed(changes):
        client, first, seen = watched_client(changes)
        return client.update(first, 1)[0].values.tolist(), len(seen) - 2 * PROBE_IMAGES

    update, computed = update_and_images_computed({})
    assert computed == 40
    assert update_and_images_computed({}) == (update, 0)
    assert update_and_images_computed({"dp-epsilon": 8, "lr": 0.1})[1] == 0
    for file in cache.glob("*.features"):
        file.write_bytes(file.read_bytes()[:-4] + b"four")
    assert update_and_images_computed({}) == (update, 40)
    assert update_and_images_computed({"precision": "bfloat16"})[1] == 40
    assert update_and_images_computed({"model-args": "act_layer='relu'"})[1] == 40


def test_the_cache_keeps_to_its_size(cache, monkeypatch):
    monkeypatch.setattr(feature_cache, "MOST_BYTES", 10_000)
    for key in "abcde":
        feature_cache.cached(key, lambda: torch.zeros(1000))
    assert len(list(cache.glob("*.features"))) == 2


def test_the_truth_has_the_views_that_the_head_was_trained_on():
    job = {"algorithm": "fedsgd", "rounds": 100, "views": 10, "mask-rate": 0}
    client, first = client_of(job)
    update, truth = client.update(first, 1)[0], client.truth()
    batch = Batch(torch.tensor(truth.originals), torch.tensor(truth.labels[:8]))
    gradient = client.bench.trainer.run([batch], 1)[0]
    torch.testing.assert_close(torch.tensor(update.values), gradient, atol=1e-5, rtol=1e-3)


def test_a_resumed_run_computes_the_same_features_again(tmp_path, monkeypatch):
    monkeypatch.setattr(feature_cache, "MOST_BYTES", 0)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "broken", HEAD, stop_in_round(3))
    assert_same_model(resume(tmp_path / "broken"), train(tmp_path / "whole", HEAD))


def test_dp_on_kept_features_clips_each_image():
    client, first = client_of({"dp-epsilon": 10_000, "algorithm": "fedsgd", "batch-size": 20})
    clip = client.bench.job.training.dp_clip
    assert 0.05 * clip < np.linalg.norm(client.update(first, 1)[0].values) < clip
    assert client.holdings.kept


@pytest.mark.parametrize(
    ("changes", "is_kept"),
    [
        ({}, True),
        ({"model": "test_resnet", "frozen": "*,!fc"}, True),
        ({"model": "test_convnext", "frozen": "*,!head"}, True),
        ({"frozen": "*,!head,!norm"}, False),
        ({"frozen": "*,!norm"}, False),
        ({"model-args": "drop_path_rate=0.001"}, False),
        ({"model": "test_resnet", "frozen": "*.weight,*.bias,!fc"}, False),
    ],
)
def test_features_are_kept_only_where_they_cannot_change(changes, is_kept):
    prepared = prepare(tiny(HEAD | changes))
    network = Network.for_job(prepared.job, prepared.model, torch.device("cpu"))
    assert bool(frozen_backbone(network)) == is_kept


@pytest.mark.parametrize(
    ("changes", "views"),
    [
        ({}, 2),
        ({"rounds": 1}, 0),
        ({"views": 10}, 4),
        ({"views": 10, "augment": "flip"}, 2),
        ({"algorithm": "fedsgd"}, 0),
    ],
)
def test_no_more_views_are_kept_than_a_run_can_use(changes, views):
    assert views_to_keep(tiny(HEAD | changes), 20) == views


def test_the_fixed_views_are_the_ten_crops():
    image = torch.arange(256).reshape(1, 1, 16, 16).byte()
    padded = F.pad(image, (2, 2, 2, 2), "reflect")[0]
    corners = [(2, 2), (0, 0), (4, 4), (0, 4), (4, 0)]
    crops = [padded[:, y : y + 16, x : x + 16] for y, x in corners]
    expected = torch.stack([view for crop in crops for view in (crop, crop.flip(-1))])
    assert fixed_views(image.repeat(10, 1, 1, 1), np.arange(10)).equal(expected)
