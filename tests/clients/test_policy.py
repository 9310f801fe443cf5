"""What a site refuses."""

import shutil

import pytest

from flrsp.clients.site import approval
from flrsp.clients.site.ledger import read_ledger
from flrsp.clients.site.policy import floor_advice, permit_images
from flrsp.config.floors import FLOORS
from flrsp.config.site import Site
from flrsp.errors import BadInputError, FlrspError, RefusalError
from flrsp.experiments.run.serving import serve_run
from flrsp.model import build
from tests.support.federations import tiny, train
from tests.support.processes import PLUGINS, ROOT
from tests.support.sites import TRUSTING, LocalSites, receipts, set_policy

DEFAULT = Site.parse({"name": "north", "data": "images"})
RESNET20 = f"{PLUGINS}/resnet20.py:resnet20"


@pytest.fixture
def sites(tmp_path):
    return LocalSites(tmp_path, "0")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"algorithm": "fedsgd", "batch-size": 1}, f"needs {FLOORS['fedsgd']:,} distinct images"),
        ({"mask-rate": 0}, "below this site's min-mask-rate"),
        ({"dp-epsilon": 1000}, "without DP of epsilon 8"),
        ({"dp-epsilon": 8, "dp-delta": 0.5}, "without DP of epsilon 8"),
        ({"sealed": False}, "allow-unsealed"),
        ({"model": RESNET20}, "not in this site's plugins"),
        ({"defence": f"{PLUGINS}/signs.py:signs"}, "not in this site's plugins"),
    ],
)
def test_the_default_policy_refuses(sites, changes, cause):
    set_policy(sites.folders["0"], {"approval": "automatic"})
    with pytest.raises(FlrspError, match=f"Client 0: it refused: .*{cause}") as caught:
        sites.train(changes)
    assert " 60" not in str(caught.value)
    assert {receipt["what"] for receipt in receipts(sites.folders["0"])} == {"refusal"}


@pytest.mark.parametrize(
    ("changes", "fewest"),
    [
        ({}, FLOORS["fedavg"]),
        ({"weight-decay": 0.05}, FLOORS["fedavg"]),
        ({"optimizer": "sgd", "weight-decay": 0}, FLOORS["fedavg with sgd"]),
        ({"algorithm": "fedsgd", "batch-size": FLOORS["fedsgd"]}, 2 * FLOORS["fedsgd"]),
    ],
)
def test_the_floor_depends_on_the_algorithm(changes, fewest):
    training = tiny({"lr": 2e-3} | changes)
    permit_images(DEFAULT, training, fewest)
    with pytest.raises(RefusalError):
        permit_images(DEFAULT, training, fewest - 1)


@pytest.mark.parametrize(
    "changes",
    [
        {"optimizer": "sgd", "momentum": 0, "lr": 0.1, "fedprox": 10},
        {"lr": 0.1, "weight-decay": 10},
        {"lr": 1e-3, "fedprox": 0.01},
    ],
)
def test_steps_that_forget_all_but_the_last_batches_count_as_those(changes):
    with pytest.raises(RefusalError) as caught:
        permit_images(DEFAULT, tiny(changes | {"batch-size": 1}), 100_000)
    assert caught.value.in_full.endswith(("come from 1", "come from 10"))


def test_a_small_site_is_told_before_any_job_and_by_approve(sites):
    assert "only jobs with DP" in floor_advice(DEFAULT, FLOORS["fedavg"] - 1)
    assert "DP" not in floor_advice(DEFAULT, FLOORS["fedavg"])
    set_policy(sites.folders["0"], {})
    with pytest.raises(RefusalError) as caught:
        approval.check_policy(sites.folders["0"], sites.start()[1].job)
    assert caught.value.in_full.endswith("come from 60")


def test_copies_of_one_image_count_once(sites):
    one, *others = (sites.folders["0"].path / "images/train").rglob("*.png")
    for other in others:
        shutil.copy(one, other)
    with pytest.raises(FlrspError, match="needs 2 distinct images"):
        sites.train()


def test_dp_lifts_the_floor_and_all_runs_together_keep_to_the_budget(sites):
    folder = sites.folders["0"]
    set_policy(folder, {"approval": "automatic"})
    last = sites.train({"dp-epsilon": 7.5}).metrics()[0][-1]
    assert read_ledger(folder.site()).epsilon == pytest.approx(last["epsilon"])
    with pytest.raises(FlrspError, match="past its DP budget of 8"):
        sites.train({"dp-epsilon": 7.5})
    assert read_ledger(folder.site()).epsilon == pytest.approx(last["epsilon"])
    set_policy(folder, TRUSTING | {"dp-budget": 15})
    sites.train({"dp-epsilon": 7.5})
    with pytest.raises(FlrspError, match="only runs with dp-epsilon"):
        sites.train()
    (folder.path / "dp-ledger.json").write_text("{")
    with pytest.raises(FlrspError, match="it failed"):
        sites.train({"dp-epsilon": 0.5})


def test_a_listed_plugin_runs_from_the_sites_own_copy(sites):
    folder = sites.folders["0"]
    shutil.copy(PLUGINS / "resnet20.py", folder.path)
    set_policy(folder, TRUSTING | {"plugins": ["resnet20.py:resnet20"]})
    assert sites.train({"model": RESNET20, "model-args": "width=2", "rounds": 1}).report.exists()


def test_first_weights_that_the_site_cannot_rebuild_need_its_trust(sites, tmp_path, monkeypatch):
    own_file = {"initial-weights": str(train(tmp_path / "earlier").model), "rounds": 1}
    with pytest.raises(FlrspError, match="trusted-weights lacks") as caught:
        sites.train(own_file)
    set_policy(sites.folders["0"], TRUSTING | {"trusted-weights": [str(caught.value)[-64:]]})
    sites.train(own_file)

    def crafted(*arguments):
        model = build.seeded_model(*arguments)
        model.fc.bias.data[3] += 0.01
        return model

    with monkeypatch.context() as patch:
        patch.setattr("flrsp.experiments.run.initial_model.seeded_model", crafted)
        run, prepared = sites.start()
    with pytest.raises(FlrspError, match="not those that this site builds"):
        serve_run(sites.grid(), run, prepared, sites.server)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"max-train": 5}, "uses all its images"), ({"test-data": "/"}, "needs sealed=false")],
)
def test_what_a_server_may_not_ask_for_is_refused_before_the_run(sites, changes, cause):
    with pytest.raises(BadInputError, match=cause):
        sites.start(changes)


def test_the_docs_list_every_key_of_the_sites_config():
    assert Site.table() in (ROOT / "docs/deployment.md").read_text()
