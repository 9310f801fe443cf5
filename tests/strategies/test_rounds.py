import errno
import os

import pytest
import timm
import torch
from PIL import Image

from flrsp.clients.simulated import SharedByClients, Simulated
from flrsp.errors import BadInputError, FlrspError
from flrsp.experiments.run.run_config import open_run
from flrsp.experiments.run.start import start_run
from flrsp.storage import checkpoint
from flrsp.storage.checkpoint import Checkpoint
from flrsp.storage.run_folder import RunFolder
from tests.support.federations import (
    DEVICES,
    assert_finite,
    assert_same_model,
    resume,
    stop_in_round,
    tiny,
    train,
    weights,
)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("algorithm", ["fedavg", "fedsgd"])
@pytest.mark.parametrize("model", ["resnet34", "vit_small_patch16_224"])
def test_the_papers_models_train_and_load_into_timm(tmp_path, model, algorithm, device):
    small = {"clients": 2, "rounds": 1, "max-train": 4, "max-test": 2}
    run = train(tmp_path, small | {"model": model, "algorithm": algorithm, "device": device})
    assert_finite(run)
    plain = timm.create_model(model, num_classes=10, checkpoint_path=run.model)
    kinds = {name: (tensor.shape, tensor.dtype) for name, tensor in plain.state_dict().items()}
    assert {name: (t.shape, t.dtype) for name, t in weights(run).items()} == kinds


@pytest.mark.parametrize("device", DEVICES)
def test_it_learns(tmp_path, device):
    changes = {"max-train": 900, "max-test": 200, "rounds": 6, "lr": 0.01, "device": device}
    assert train(tmp_path, changes).metrics()[0][-1]["accuracy"] > 0.4


def test_vit_base_works(tmp_path):
    changes = {"model": "vit_base_patch16_224", "image-size": 32, "algorithm": "fedsgd"}
    run = train(tmp_path, changes | {"clients": 1, "rounds": 1, "max-test": 2})
    assert run.facts().shared_values > 85e6
    assert run.metrics()[0][0]["upload_bytes"] < 0.535 * 4 * run.facts().shared_values


@pytest.mark.parametrize("algorithm", ["fedavg", "fedsgd"])
def test_clients_with_one_image_or_none(tmp_path, algorithm):
    run = train(
        tmp_path, {"clients": 20, "dirichlet-alpha": 0.01, "max-train": 14, "algorithm": algorithm}
    )
    sizes = run.facts().client_images
    assert {0, 1} <= set(sizes)
    assert run.metrics()[0][0]["clients"] == 20 - sizes.count(0)
    assert_finite(run)


def test_a_last_batch_of_one_image_trains_in_batchnorm(tmp_path):
    assert_finite(train(tmp_path, {"model": "resnet10t", "max-train": 9, "batch-size": 2}))


def test_the_last_round_is_always_evaluated(tmp_path):
    rows = train(tmp_path, {"rounds": 5, "eval-every": 2}).metrics()[0]
    assert [row["round"] for row in rows if "accuracy" in row] == [2, 4, 5]


@pytest.mark.parametrize("algorithm", ["fedavg", "fedsgd"])
@pytest.mark.parametrize("stop", [1, 2, 4])
def test_a_resumed_run_is_the_unbroken_one(tmp_path, algorithm, stop):
    changes = {"rounds": 4, "algorithm": algorithm}
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "broken", changes, stop_in_round(stop))
    with (tmp_path / "broken/metrics.jsonl").open("a") as file:
        file.write('{"round": 9, "sec')
    resumed, whole = resume(tmp_path / "broken"), train(tmp_path / "whole", changes)
    assert_same_model(resumed, whole)
    assert [row["loss"] for row in resumed.metrics()[0]] == [r["loss"] for r in whole.metrics()[0]]


def test_a_full_disk_leaves_the_last_checkpoint(tmp_path, monkeypatch):
    def no_space(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill_disk(reply, client, server_round):
        if server_round == 2:
            patch.setattr(os, "fsync", no_space)
        return reply

    monkeypatch.setattr(checkpoint, "TIME_SHARE", 1)
    with monkeypatch.context() as patch, pytest.raises(FlrspError, match=r"checkpoint.*No space"):
        train(tmp_path, {"rounds": 3}, fill_disk)
    assert Checkpoint(tmp_path / "checkpoint.safetensors").load()[0] == 1
    assert not list(tmp_path.glob(".checkpoint*"))
    assert [row["round"] for row in resume(tmp_path).metrics()[0]] == [1, 2, 3]


def test_a_live_run_has_one_writer(tmp_path):
    run = train(tmp_path)
    with run.exclusive(), pytest.raises(BadInputError, match="still running"):
        resume(tmp_path)


def test_resuming_on_changed_images_is_refused(tmp_path):
    files = [tmp_path / "images" / name / f"{i}.png" for name in "ab" for i in range(5)]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.linear_gradient("L").resize((32, 32)).save(file)
    start_run(tiny({"dataset": str(tmp_path / "images")}), RunFolder(tmp_path / "run"))
    Image.new("RGB", (32, 32), "blue").save(files[0])
    with pytest.raises(BadInputError, match="data_digest"):
        resume(tmp_path / "run")


def test_a_client_without_the_gpu_says_how_to_get_one(tmp_path, monkeypatch):
    run = RunFolder(tmp_path)
    prepared = start_run(tiny(), run)
    node = Simulated(SharedByClients(prepared.settings, prepared.dataset), 0)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(FlrspError, match="client-resources-num-gpus"):
        node.workbench(prepared.job.model_copy(update={"device": "cuda"}))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"out": "runs/a"}, "out must be an absolute path"),
        ({"dataset": "./images"}, "dataset must be an absolute path"),
        ({"clients": 5}, "num-supernodes=5"),
    ],
)
def test_plain_flwr_run_refuses_what_would_go_wrong(config, message):
    with pytest.raises(BadInputError, match=message):
        open_run(config, run_id=1, nodes=lambda: 2)


def test_a_fraction_of_the_clients_is_sampled_by_the_seed(tmp_path):
    asked = {}

    def note(reply, client, server_round):
        asked.setdefault(server_round, set()).add(client)
        return reply

    changes = {"clients": 6, "fraction": 0.5, "rounds": 4}
    assert_same_model(train(tmp_path / "a", changes, note), train(tmp_path / "b", changes))
    assert {len(clients) for clients in asked.values()} == {3}
    assert len(set(map(frozenset, asked.values()))) > 1
