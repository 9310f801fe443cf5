"""Local training against plain PyTorch."""

import copy

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from flrsp.clients.training import trainer as trainer_module
from flrsp.clients.training.batches import Batch
from flrsp.clients.training.trainer import Trainer
from flrsp.errors import BadInputError
from flrsp.experiments.run.preparation import prepare
from flrsp.model.network import Network
from flrsp.model.pixels import preprocess
from tests.support.federations import DEVICES, assert_same_model, tiny, train, weights

VIT = {"model": "test_vit", "image-size": 32}


def trained(changes, steps=1, device="cpu"):
    """The update from `steps` steps on ten images, the model before it, and that batch."""
    prepared = prepare(tiny(changes))
    before = copy.deepcopy(prepared.model)
    network = Network.for_job(prepared.job, prepared.model, torch.device(device))
    images, labels = torch.tensor(prepared.dataset.images[::350]), torch.arange(10)
    batches = [Batch(images.to(device), labels.to(device))] * steps
    vector = Trainer(network, prepared.job.training).run(batches, 1)[0]
    return vector.cpu(), before, Batch(preprocess(images, prepared.job.model), labels)


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


@pytest.mark.parametrize("model", [VIT, {"batchnorm": "frozen"}, {"batchnorm": "train"}])
def test_a_gradient_made_in_parts_is_the_whole_one(monkeypatch, model):
    monkeypatch.setattr(trainer_module, "PART_PIXELS", 3 * 32**2)
    vector, before, batch = trained(model | {"algorithm": "fedsgd"})
    before.train(model.get("batchnorm") == "train")
    F.cross_entropy(before(batch.images), batch.labels).backward()
    expected = flat(parameter.grad for parameter in before.parameters())
    torch.testing.assert_close(vector[: len(expected)], expected, atol=1e-5, rtol=1e-3)


def test_fedprox_is_sgd_on_the_loss_plus_the_proximal_term():
    local = {"optimizer": "sgd", "momentum": 0, "lr": 0.05, "schedule": "constant"}
    vector, model, batch = trained(VIT | local | {"fedprox": 4}, steps=3)
    start, optimizer = flat(model.parameters()), torch.optim.SGD(model.parameters(), 0.05)
    for _ in range(3):
        optimizer.zero_grad()
        now = torch.cat([parameter.flatten() for parameter in model.parameters()])
        proximal = 4 / 2 * (now - start).square().sum()
        (F.cross_entropy(model(batch.images), batch.labels) + proximal).backward()
        optimizer.step()
    torch.testing.assert_close(vector, flat(model.parameters()) - start, atol=1e-5, rtol=1e-3)
    assert vector.norm() < 0.95 * trained(VIT | local, steps=3)[0].norm()


@pytest.mark.parametrize("device", DEVICES)
def test_bfloat16_rounds_the_arithmetic_and_fedsgd_does_not_choose_it(device):
    exact, auto, mixed = (
        trained(VIT | {"algorithm": "fedsgd", "precision": precision}, device=device)[0]
        for precision in ("float32", "auto", "bfloat16")
    )
    assert mixed.dtype == torch.float32
    assert (auto - exact).norm() / exact.norm() < 1e-4 < (mixed - exact).norm() / exact.norm() < 0.1


def test_lr_scale_multiplies_the_rate_once(tmp_path):
    scaled = train(tmp_path / "scaled", {"lr-scale": 2})
    assert (scaled.settings().lr, scaled.settings().lr_scale) == (0.004, 1)
    assert_same_model(scaled, train(tmp_path / "direct", {"lr": 0.004}))


def test_a_run_starts_from_initial_weights(tmp_path):
    first = train(tmp_path / "first")
    start = {"initial-weights": str(first.model), "seed": 5}
    torch.testing.assert_close(prepare(tiny(start)).model.state_dict(), weights(first))
    second = train(tmp_path / "second", start | {"frozen": "conv1"})
    assert weights(second)["conv1.0.weight"].equal(weights(first)["conv1.0.weight"])


def test_initial_weights_that_are_damaged_or_of_another_model_are_refused(tmp_path):
    model = train(tmp_path).model
    model.write_bytes(model.read_bytes()[:-4096] + bytes(4096))
    save_file({"other": torch.ones(1)}, tmp_path / "other.safetensors")
    for name, cause in (("model", "checksum"), ("other", "Missing key"), ("none", "missing")):
        with pytest.raises(BadInputError, match=cause):
            prepare(tiny({"initial-weights": str(tmp_path / f"{name}.safetensors")}))
