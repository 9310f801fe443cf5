"""`FlrspMod`, `Unmask` and `Tap` with the strategies and clients that other apps have."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import FitIns, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.compat.common.recorddict_compat import fitins_to_recorddict, recorddict_to_fitres
from flwr.server import strategy as older
from flwr.serverapp.strategy import (
    DifferentialPrivacyServerSideFixedClipping,
    FedAdam,
    FedAvg,
    FedMedian,
    FedProx,
)

from flrsp.captures.files import list_rounds
from flrsp.config.floors import FLOORS
from flrsp.errors import FlrspError
from flrsp.updates import wire
from flrsp_app.api import Flrsp, FlrspMod, Tap, Unmask
from tests.support.federations import LocalGrid, simulated_nodes
from tests.support.other_apps import client_app, federate, mod
from tests.support.processes import PLUGINS

QUIET = {"fraction_evaluate": 0}
STRATEGIES = {
    "FedProx": lambda: FedProx(proximal_mu=0.1, **QUIET),
    "FedAdam": lambda: FedAdam(**QUIET),
    "FedMedian": lambda: FedMedian(**QUIET),
    "DP": lambda: DifferentialPrivacyServerSideFixedClipping(FedAvg(**QUIET), 0, 0.05, 2),
}


def floats(result):
    state = result.arrays.to_torch_state_dict()
    return {name: tensor.float() for name, tensor in state.items() if tensor.ndim}


def test_the_weights_are_those_of_the_strategys_key():
    trusting = QUIET | {"weighted_by_key": "trust"}
    ours = federate(Flrsp(**trusting), client_app([mod(0)]))
    torch.testing.assert_close(floats(ours), floats(federate(FedAvg(**trusting), client_app())))
    with pytest.raises(FlrspError, match="metric faith"):
        federate(Flrsp(weighted_by_key="faith"), client_app([mod(0)]))


@pytest.mark.parametrize("name", STRATEGIES)
def test_without_a_mask_any_strategy_gives_what_it_gives_alone(name):
    ours = federate(Unmask(STRATEGIES[name]()), client_app([mod(0)]))
    theirs = federate(STRATEGIES[name](), client_app())
    torch.testing.assert_close(floats(ours), floats(theirs), atol=1e-4, rtol=1e-4)


def test_around_fedavg_it_is_flrsp():
    recorded = {}

    def the_same_masks(reply, client, server_round):
        reply.content.update(recorded.setdefault(client, dict(reply.content)))
        return reply

    app = client_app([mod(0.5, bits=8)])
    expected = federate(Flrsp(**QUIET), app, the_same_masks)
    got = federate(Unmask(FedProx(proximal_mu=0.1, **QUIET)), app, the_same_masks)
    torch.testing.assert_close(floats(got), floats(expected))


def test_under_server_side_dp_no_reply_holds_another_clients_values():
    sent, seen = {}, {}

    class Watching(FedAvg):
        def aggregate_train(self, server_round, replies):
            seen.update({r.metadata.src_node_id: r.content["weights"] for r in replies})
            return super().aggregate_train(server_round, replies)

    def note(reply, client, server_round):
        sent[reply.metadata.src_node_id] = wire.decode_update(reply.content)
        return reply

    private = DifferentialPrivacyServerSideFixedClipping(Watching(**QUIET), 0, 1e6, 2)
    federate(Unmask(private), client_app([mod(0.5)]), note)
    before = private.current_arrays["0.bias"].numpy()
    for node, update in sent.items():
        change = seen[node]["0.bias"].numpy() - before
        np.testing.assert_allclose(change, 2 * update.dense()[: len(before)], atol=1e-6)


def test_a_tapped_strategy_keeps_its_own_loop_and_methods(tmp_path):
    class Saving(FedAvg):
        def save_to(self, folder):
            self.folder = folder

        def start(self, grid, arrays, num_rounds):
            result = super().start(grid, arrays, num_rounds)
            (self.folder / "checkpoint").touch()
            return result

    strategy = Saving(**QUIET)
    tapped = Tap(Unmask(strategy), tmp_path / "captures", [2])
    tapped.save_to(tmp_path)
    federate(tapped, client_app([mod()]), rounds=2)
    assert (tmp_path / "checkpoint").exists()
    assert [len(files) for files in list_rounds(tmp_path / "captures").values()] == [2]
    assert "aggregate_train" not in vars(strategy)


def test_a_constant_buffer_of_minus_infinity_is_unchanged():
    state = {"weight": torch.ones(9), "mask": torch.tensor([0, -torch.inf])}
    app = ClientApp(mods=[mod(0)])

    @app.train()
    def train(message, context):
        arrays = ArrayRecord(state | {"weight": torch.zeros(9)})
        metrics = {"metrics": MetricRecord({"num-examples": 5})}
        return Message(RecordDict({"arrays": arrays, **metrics}), reply_to=message)

    result = Flrsp(**QUIET).start(LocalGrid(simulated_nodes(2), app=app), ArrayRecord(state), 1)
    torch.testing.assert_close(floats(result), state | {"weight": torch.zeros(9)})


def test_a_client_that_raises_is_reported_in_its_own_words():
    def raising(reply, client, server_round):
        return Message(error=Error(2, "no such column: age"), metadata=reply.metadata)

    with pytest.raises(FlrspError, match="no such column: age") as caught:
        federate(Flrsp(**QUIET), client_app([mod()]), raising)
    assert "FlrspMod" not in str(caught.value)


def test_outside_a_simulation_the_mod_keeps_the_sites_floor():
    """These nodes have a partition id, as tutorials give real SuperNodes, but are not in Ray."""
    with pytest.raises(FlrspError, match=f"refused.*image.*min_images is {max(FLOORS.values())}"):
        federate(Flrsp(**QUIET), client_app([FlrspMod()]))


def test_the_mod_takes_every_defence():
    sent = []
    defences = {"top_k": 0.2, "bits": 4, "noise": 0.1, "defence": f"{PLUGINS}/signs.py:signs"}

    def note(reply, client, server_round):
        sent.append(wire.decode_update(reply.content))
        return reply

    federate(Flrsp(**QUIET), client_app([mod(0.5, **defences)]), note)
    assert sent[0].mask().mean() == pytest.approx(0.1, abs=0.01)
    assert sent[0].nbytes < 0.05 * 4 * sent[0].size


class Adding(NumPyClient):
    def __init__(self, number):
        self.number = number

    def fit(self, parameters, config):
        return [array + self.number for array in parameters], self.number, {"own": "metric"}


def test_a_numpy_client_app_is_masked_tapped_and_averaged(tmp_path):
    app = ClientApp(lambda context: Adding(context.node_id).to_client(), mods=[mod(0.5)])
    heard = []
    fedavg = older.FedAvg(fit_metrics_aggregation_fn=lambda pairs: heard.extend(pairs) or {})
    strategy = Tap(Unmask(fedavg), tmp_path, [1])
    sent = [np.zeros(500, np.float32) for _ in range(12)]
    proxies = [SimpleNamespace(node_id=node) for node in (1, 3)]
    manager = SimpleNamespace(num_available=lambda: 2, sample=lambda **options: proxies)
    results = []
    for proxy, instruction in strategy.configure_fit(1, ndarrays_to_parameters(sent), manager):
        assert isinstance(instruction, FitIns)
        message = Message(fitins_to_recorddict(instruction, keep_input=True), 2, "train")
        reply = app(message, Context(1, proxy.node_id, {}, RecordDict(), {}))
        assert reply.content["fitres.parameters"].count_bytes() < 0.6 * 4 * 6000
        results.append((proxy, recorddict_to_fitres(reply.content, keep_input=False)))
    arrays = parameters_to_ndarrays(strategy.aggregate_fit(1, results, [])[0])
    values, counts = np.unique(np.round(arrays, 5), return_counts=True)
    assert values.tolist() == [0, 1, (1 * 1 + 3 * 3) / 4, 3]
    assert counts / 6000 == pytest.approx([0.25] * 4, abs=0.05)
    assert heard == [(1, {"own": "metric"}), (3, {"own": "metric"})]
    assert [len(files) for files in list_rounds(tmp_path).values()] == [2]
