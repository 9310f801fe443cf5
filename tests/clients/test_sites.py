"""Real sites' logic, in this process."""

import json
import shutil

import pytest

from flrsp.config.site import Site
from flrsp.errors import FlrspError
from flrsp.experiments.run.preparation import start_run
from flrsp.experiments.run.serving import serve_run
from flrsp.storage.run_folder import RunFolder
from flrsp_app.client import site_app
from tests.support.federations import LocalGrid, assert_same_model, tiny, train
from tests.support.processes import ROOT
from tests.support.sites import ON_SITES, write_partitions

SKEWED = {"dirichlet-alpha": 0.3}


@pytest.fixture
def sites(tmp_path):
    write_partitions([tmp_path / str(number) for number in range(3)], SKEWED)
    return [{"name": str(n), "data": str(tmp_path / str(n)), "min-images": 2} for n in range(3)]


@pytest.fixture
def deploy(tmp_path):
    def run(nodes, changes=None):
        folder = RunFolder(tmp_path / f"run-{len(list(tmp_path.glob('run-*')))}")
        prepared = start_run(tiny(ON_SITES | {"clients": len(nodes)} | (changes or {})), folder)
        serve_run(LocalGrid(nodes, app=site_app), folder, prepared)
        return folder

    return run


def test_sites_that_lack_classes_get_the_simulations_model_and_scores(sites, deploy, tmp_path):
    assert len(list((tmp_path / "0/train").iterdir())) < 10
    deployed, simulated = deploy(sites, {"capture-rounds": 1}), train(tmp_path / "sim", SKEWED)
    assert_same_model(deployed, simulated)
    for key in ("accuracy", "loss"):
        assert deployed.metrics()[0][-1][key] == pytest.approx(simulated.metrics()[0][-1][key])
    assert deployed.captures.exists()
    assert not deployed.truth.exists()


def test_a_server_with_test_images_uses_them(sites, deploy, tmp_path):
    run = deploy(sites, {"test-data": str(tmp_path / "0/test")})
    assert run.facts().test_images == 7
    assert round(run.metrics()[0][-1]["accuracy"] * 7, 6).is_integer()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"algorithm": "fedsgd", "batch-size": 1}, "from 1 distinct image"),
        ({"mask-rate": 0}, "below this site's min-mask-rate"),
        ({"dp-epsilon": 1000}, "without DP of epsilon 8"),
        ({"dp-epsilon": 8, "dp-delta": 0.5}, "without DP of epsilon 8"),
    ],
)
def test_the_default_policy_refuses(sites, deploy, changes, cause):
    del sites[0]["min-images"]
    with pytest.raises(FlrspError, match=f"Client 0: it refused: .*{cause}"):
        deploy(sites[:1], changes)


def test_one_site_refuses_and_the_rest_go_on(sites, deploy):
    sites[1]["min-mask-rate"] = 0.7
    for row in deploy(sites).metrics()[0]:
        assert (row["clients"], list(row["left_out"])) == (2, ["1"])


def test_copies_of_one_image_count_once(sites, deploy, tmp_path):
    one, *others = (tmp_path / "0/train").rglob("*.png")
    for other in others:
        shutil.copy(one, other)
    with pytest.raises(FlrspError, match="from 1 distinct image"):
        deploy(sites[:1])


def test_dp_lifts_the_floor_and_its_budget_holds_across_runs(sites, deploy, tmp_path):
    ledger = tmp_path / "ledger.json"
    site = sites[0] | {"min-images": 5000, "dp-budget": 5, "ledger": str(ledger)}
    last = deploy([site], {"dp-epsilon": 4}).metrics()[0][-1]
    assert json.loads(ledger.read_text())["epsilon"] == pytest.approx(last["epsilon"])
    assert not {"accuracy", "loss", "train_loss"} & set(last)
    with pytest.raises(FlrspError, match="over this site's dp-budget"):
        deploy([site], {"dp-epsilon": 4})
    assert 4 < json.loads(ledger.read_text())["epsilon"] <= 5
    with pytest.raises(FlrspError, match="only runs with dp-epsilon"):
        deploy([site | {"min-images": 1}])
    ledger.write_text("{")
    with pytest.raises(FlrspError, match="it failed"):
        deploy([site], {"dp-epsilon": 0.5})


def test_a_sites_file_names_stay_with_it(sites, deploy, tmp_path):
    next((tmp_path / "1/train").iterdir()).joinpath("patient-17.png").write_text("cut off")
    run = deploy(sites)
    assert run.metrics()[0][0]["clients"] == 2
    assert "patient" not in run.metrics_file.read_text()


def test_a_fraction_of_the_clients_is_sampled_by_the_seed(tmp_path):
    asked = {}

    def note(reply, client, server_round):
        asked.setdefault(server_round, set()).add(client)
        return reply

    changes = {"clients": 6, "fraction": 0.5, "rounds": 4}
    assert_same_model(train(tmp_path / "a", changes, note), train(tmp_path / "b", changes))
    assert {len(clients) for clients in asked.values()} == {3}
    assert len(set(map(frozenset, asked.values()))) > 1


def test_the_docs_list_every_key_of_the_node_config():
    assert Site.table() in (ROOT / "docs/deployment.md").read_text()
