import numpy as np
import pytest
import torch
import torch.nn.functional as F
from opacus.accountants import RDPAccountant

from flrsp.clients.training.batches import Batch, poisson_steps
from flrsp.clients.training.dp import PrivateGradient
from flrsp.clients.training.trainer import Trainer
from flrsp.config.privacy import Mechanism, mechanism
from flrsp.errors import BadInputError
from flrsp.experiments.run.preparation import prepare
from flrsp.model.network import Network
from flrsp.updates import wire
from tests.support.federations import (
    DEVICES,
    assert_finite,
    resume,
    stop_in_round,
    tiny,
    train,
    weights,
)

DP = {"dp-epsilon": 4}
MODELS = [{"model": "test_resnet"}, {"model": "test_vit", "image-size": 32}]


def flat_gradient(network):
    return torch.cat([parameter.grad.flatten() for parameter in network.trained])


@pytest.mark.parametrize("model", MODELS)
def test_without_noise_it_is_the_sum_of_clipped_gradients_by_hand(tmp_path, model):
    prepared = prepare(tiny(DP | model))
    network = Network.for_job(prepared.job, prepared.model, torch.device("cpu"))
    images, labels = torch.tensor(prepared.dataset.images[:5]), torch.arange(5)
    gradients = []
    for image, label in zip(images, labels, strict=True):
        network.model.eval().zero_grad()
        F.cross_entropy(network.logits(image[None]), label[None]).backward()
        gradients.append(flat_gradient(network))
    clip = torch.stack(gradients).norm(dim=1).median().item()
    expected = sum(g * min(1, clip / g.norm()) for g in gradients) / 8
    trainer = Trainer(network, prepared.job.training)
    PrivateGradient(trainer, Mechanism(0, 0.08, 1), clip, 100)(Batch(images, labels))
    torch.testing.assert_close(flat_gradient(network), expected, atol=1e-6, rtol=1e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_uploads_carry_fresh_noise_of_the_stated_size_and_nothing_else(tmp_path, device):
    changes = DP | {"algorithm": "fedsgd", "rounds": 1, "dp-clip": 0.5, "device": device}
    replies = []

    def note(reply, client, server_round):
        replies.extend([reply.content] if client == 0 else [])
        return reply

    first, _ = (train(tmp_path / name, changes, note) for name in "ab")
    one, other = (wire.decode_update(reply) for reply in replies)
    stated = mechanism(first.settings(), 20).noise_multiplier * 0.5 / 8
    assert one.values.std() == pytest.approx(stated, rel=0.01)
    assert abs(np.corrcoef(one.values, other.values)[0, 1]) < 0.02
    assert not replies[0]["metrics"]
    assert set(replies[0][wire.HEADER]) == {"wire-version", "size", "num-examples"}
    assert (one.examples, other.examples) == (8, 8)
    assert one.size == prepare(tiny()).layout.trained_size
    assert all((t == 1).all() for name, t in weights(first).items() if "running_var" in name)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("algorithm", "steps"), [("fedsgd", 1), ("fedavg", 3)])
def test_epsilon_is_that_of_opacus(tmp_path, model, algorithm, steps, device):
    run = train(tmp_path, DP | model | {"algorithm": algorithm, "device": device})
    accountant, noise = RDPAccountant(), mechanism(run.settings(), 20).noise_multiplier
    for row in run.metrics()[0]:
        for _ in range(steps):
            accountant.step(noise_multiplier=noise, sample_rate=8 / 20)
        assert row["epsilon"] == pytest.approx(accountant.get_epsilon(1e-5))
        assert "train_loss" not in row
    assert 3.95 < row["epsilon"] <= 4
    assert_finite(run)


def test_a_round_that_was_cut_off_is_spent_and_not_repeated(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, DP | {"rounds": 3}, stop_in_round(2))
    rows = resume(tmp_path).metrics()[0]
    assert [row["clients"] for row in rows] == [3, 0, 3]
    assert rows[0]["epsilon"] < rows[1]["epsilon"] < rows[2]["epsilon"] <= 4


def test_batches_are_poisson_samples_and_may_be_empty(tmp_path):
    steps = poisson_steps(np.arange(100), Mechanism(1, 0.1, 4000), np.random.default_rng(0))
    sizes = [len(step) for step in steps]
    assert (np.mean(sizes), np.var(sizes)) == pytest.approx((10, 9), rel=0.08)
    assert_finite(train(tmp_path, DP | {"batch-size": 1, "clients": 1, "capture-rounds": 1}))


def test_a_frozen_tensor_is_neither_trained_nor_sent(tmp_path):
    changes = MODELS[1] | {"frozen": "pos_embed"}
    before = prepare(tiny(changes)).model.state_dict()
    run = train(tmp_path, changes)
    assert [name for name, t in weights(run).items() if t.equal(before[name])] == ["pos_embed"]
    total = sum(tensor.numel() for tensor in before.values())
    assert run.facts().shared_values == total - before["pos_embed"].numel()


def test_a_run_cannot_be_lengthened_past_its_accounting(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, DP, stop_in_round(2))
    file = tmp_path / "settings.toml"
    file.write_text(file.read_text().replace("\nrounds = 2", "\nrounds = 20"))
    with pytest.raises(BadInputError, match="rounds in settings"):
        resume(tmp_path)
