"""Whole rounds against independent references."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from flwr.app import ArrayRecord, Error, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg

from flrsp.data.partition import partition
from flrsp.errors import FlrspError
from flrsp.experiments.run.preparation import prepare
from flrsp.strategies.collector import Collector
from flrsp.updates import wire
from flrsp.updates.sum import Sum
from tests.support.federations import assert_same_model, tiny, train, update_of, weights

VIT = {"model": "test_vit", "image-size": 32}


def normalised(prepared, indices):
    mean, std = torch.tensor([prepared.job.model.mean, prepared.job.model.std])[..., None, None]
    images = torch.tensor(prepared.dataset.images[indices]) / 255
    return (images - mean) / std, torch.tensor(prepared.dataset.labels[indices])


def sgd_steps(prepared, indices, steps, lr):
    optimizer = torch.optim.SGD(prepared.model.train().parameters(), lr)
    images, labels = normalised(prepared, indices)
    for _ in range(steps):
        optimizer.zero_grad()
        F.cross_entropy(prepared.model(images), labels).backward()
        optimizer.step()
    return prepared.model.state_dict()


PLAIN = {"mask-rate": 0, "augment": "none", "schedule": "constant", "lr": 0.05}
UNEQUAL = {"dirichlet-alpha": 0.5, "batch-size": 60}


def test_fedsgd_without_a_mask_is_sgd_on_the_joined_batch(tmp_path):
    changes = PLAIN | UNEQUAL | VIT | {"algorithm": "fedsgd", "rounds": 3}
    prepared = prepare(tiny(changes))
    expected = sgd_steps(prepared, prepared.dataset.train, 3, 0.05)
    torch.testing.assert_close(weights(train(tmp_path, changes)), expected, atol=1e-5, rtol=1e-4)


def test_fedavg_without_a_mask_is_flowers_fedavg(tmp_path):
    local = {"optimizer": "sgd", "momentum": 0, "local-epochs": 2, "rounds": 1}
    changes = PLAIN | UNEQUAL | local
    replies = []
    for client in range(3):
        prepared = prepare(tiny(changes))
        own = partition(prepared.dataset, prepared.settings)[client]
        state = {k: v for k, v in sgd_steps(prepared, own, 2, 0.05).items() if v.ndim}
        records = {"arrays": ArrayRecord(state), "metrics": MetricRecord({wire.EXAMPLES: len(own)})}
        replies.append(Message(RecordDict(records), reply_to=Message(RecordDict(), 2, "train")))
    expected = FedAvg().aggregate_train(1, replies)[0].to_torch_state_dict()
    got = {
        name: tensor for name, tensor in weights(train(tmp_path, changes)).items() if tensor.ndim
    }
    torch.testing.assert_close(got, dict(expected), atol=1e-4, rtol=1e-3)


def test_fedsgd_averages_running_statistics_whatever_the_learning_rate(tmp_path):
    changes = PLAIN | {"algorithm": "fedsgd", "rounds": 1, "batch-size": 20, "lr": 30}
    variances = []
    for client in range(3):
        prepared = prepare(tiny(changes))
        own = partition(prepared.dataset, prepared.settings)[client]
        variances.append(sgd_steps(prepared, own, 1, 0)["bn1.running_var"])
    got = weights(train(tmp_path, changes))
    torch.testing.assert_close(got["bn1.running_var"], torch.stack(variances).mean(0))
    assert all((tensor > 0).all() for name, tensor in got.items() if "running_var" in name)


@pytest.mark.parametrize("algorithm", ["fedavg", "fedsgd"])
def test_a_coordinate_that_nobody_shares_keeps_its_value(tmp_path, algorithm):
    changes = VIT | {"algorithm": algorithm, "rounds": 1, "mask-rate": 0.8, "lr": 0.5}
    prepared, masks = prepare(tiny(changes)), []

    def note(reply, client, server_round):
        masks.append(wire.decode_update(reply.content).mask())
        return reply

    after = prepared.layout.flatten(weights(train(tmp_path, changes, note)))
    moved = (after != prepared.layout.flatten(prepared.model.state_dict())).numpy()
    shared = np.any(masks, axis=0)
    assert shared.mean() == pytest.approx(1 - 0.8**3, abs=0.01)
    assert not moved[~shared].any()
    assert moved[shared].mean() > 0.9


def test_reply_order_and_node_ids_do_not_change_a_bit(tmp_path):
    changes = {"clients": 6, "dirichlet-alpha": 1}
    assert_same_model(train(tmp_path / "a", changes), train(tmp_path / "b", changes))


def with_nan(reply):
    values = reply.content[wire.UPDATE]["values"]
    values.data = np.float32("nan").tobytes() + bytes(values.data[4:])


def too_short(reply):
    reply.content[wire.HEADER]["size"] -= 8


def one_value_less(reply):
    values = reply.content[wire.UPDATE]["values"]
    values.data = values.data[4:]


def not_an_update(reply):
    del reply.content[wire.UPDATE]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (with_nan, "NaN"),
        (too_short, "wrong length"),
        (one_value_less, "bitmap marks"),
        (not_an_update, "not an FLRSP update"),
    ],
)
def test_a_bad_reply_is_left_out_and_the_round_goes_on(tmp_path, damage, cause):
    def damaged(reply, client, server_round):
        if client == 1:
            damage(reply)
        return reply

    def silent(reply, client, server_round):
        return None if client == 1 else reply

    run = train(tmp_path / "damaged", tamper=damaged)
    for row in run.metrics()[0]:
        assert row["clients"] == 2
        assert cause in row["left_out"]["1"]
    assert "Client 1" in run.report.read_text()
    assert_same_model(run, train(tmp_path / "silent", {"round-timeout": 0.01}, silent))


def test_below_quorum_the_run_stops_and_names_the_causes(tmp_path):
    def failing(reply, client, server_round):
        return (
            Message(error=Error(2, "out of memory"), metadata=reply.metadata) if client else reply
        )

    with pytest.raises(FlrspError, match=r"quorum of 2.\nClient 1: out of memory"):
        train(tmp_path, tamper=failing)


@pytest.mark.parametrize("aggregation", ["mean", "unbiased"])
@pytest.mark.parametrize("defences", [{}, {"top-k": 0.3, "bits": 4, "noise": 0.5}])
def test_the_step_is_the_rule_applied_to_what_arrived(tmp_path, aggregation, defences):
    changes = UNEQUAL | defences | {"rounds": 1, "mask-rate": 0.8, "aggregation": aggregation}
    prepared, updates = prepare(tiny(changes)), []

    def note(reply, client, server_round):
        updates.append(wire.decode_update(reply.content))
        return reply

    run, layout = train(tmp_path, changes, note), prepared.layout
    divisor = sum(update.examples * update.mask() for update in updates).clip(1).astype(float)
    if aggregation == "unbiased":
        divisor[: layout.trained_size] = 0.2 * 60
    expected = sum(update.examples * update.dense() for update in updates) / divisor
    step = layout.flatten(weights(run)) - layout.flatten(prepared.model.state_dict())
    np.testing.assert_allclose(step, expected, atol=1e-6)
    share_of_dense = run.metrics()[0][0]["upload_bytes"] / (3 * 4 * layout.shared_size)
    assert share_of_dense == pytest.approx(0.04 if defences else 0.231, abs=0.003)


def test_a_reply_is_added_and_let_go_once_those_before_it_are_in():
    added = []

    def read(client, content):
        added.append(client)
        return update_of([1], [1]), 1

    def arrivals():
        for client, added_by_then in (("b", ""), ("a", "ab"), ("d", "ab")):
            yield client, RecordDict()
            assert "".join(added) == added_by_then

    collector = Collector("abcd", Sum(1), read)
    collector.collect(arrivals())
    assert (added, list(collector.left_out)) == (list("abd"), ["c"])
