"""What `precision=auto` chooses, and the GPU's paths as far as a CPU can follow them."""

import pytest
import torch

from flrsp.clients.training import arithmetic
from flrsp.clients.training.batches import Batch
from flrsp.clients.training.trainer import Trainer
from flrsp.experiments.run.preparation import prepare
from flrsp.model.network import Network
from flrsp.tensors import pick_device
from tests.support.federations import DEVICES, tiny


def trainer_for(changes, device="cpu", graphs=False):
    prepared = prepare(tiny(changes))
    network = Network.for_job(prepared.job, prepared.model, pick_device(device))
    return Trainer(network, prepared.job.training, graphs=graphs)


@pytest.mark.parametrize(
    ("changes", "has_bfloat16", "mixed"),
    [
        ({}, True, True),
        ({}, False, False),
        ({"image-size": 32}, True, False),
        ({"algorithm": "fedsgd"}, True, False),
        ({"dp-epsilon": 8}, True, False),
        ({"model": "test_efficientnet"}, True, False),
        ({"precision": "float32"}, True, False),
        ({"precision": "bfloat16"}, False, True),
    ],
)
def test_auto_takes_bfloat16_only_where_it_is_quicker_and_harmless(
    monkeypatch, changes, has_bfloat16, mixed
):
    monkeypatch.setattr(arithmetic, "cpu_has_bfloat16", lambda: has_bfloat16)
    trainer, types = trainer_for({"image-size": 64} | changes), []
    classifier = trainer.network.model.get_classifier()
    classifier.register_forward_hook(lambda layer, inputs, output: types.append(output.dtype))
    trainer.backward(Batch(torch.rand(2, 3, 32, 32), torch.arange(2)))
    assert types == [torch.bfloat16 if mixed else torch.float32]


def test_a_gpu_does_not_round_float32_convolutions(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    assert pick_device("auto").type == "cuda"
    assert not torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize("device", DEVICES)
def test_capturing_graphs_changes_no_update(monkeypatch, device):
    """On a CPU, only the trial passes of a capture take place."""
    captured, capture = [], torch.cuda.make_graphed_callables

    def counted(module, sample, **options):
        captured.append(len(sample[0]))
        return capture(module, sample, **options) if device == "cuda" else module(*sample)

    monkeypatch.setattr(torch.cuda, "make_graphed_callables", counted)
    dropout = "drop_rate=0.2" if device == "cpu" else ""
    job = {"model-args": dropout, "optimizer": "sgd", "lr": 0.01, "precision": "float32"}
    images, labels = torch.rand(8, 3, 32, 32).to(device), torch.arange(8).to(device)
    batches = [Batch(images[:size], labels[:size]) for size in (8, 7, 8, 6, 5, 4, 7)]
    updates = []
    for graphs in (False, True):
        trainer = trainer_for(job, device, graphs)
        torch.manual_seed(0)
        updates.append(trainer.run(batches, 1)[0])
    assert captured == [8, 7, 6, 5]
    torch.testing.assert_close(*updates, atol=1e-4, rtol=1e-3)
