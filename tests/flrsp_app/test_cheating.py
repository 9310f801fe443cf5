"""A cheating server and a cheating peer, against real sites on loopback. None gets anything."""

import json
from contextlib import ExitStack

import pytest

from flrsp.experiments.deployment.server import running_server
from flrsp.experiments.runtime.bundle import stage_app
from flrsp.storage.server_folder import ServerFolder
from tests.support.deployment import NEEDS_PROCESSES, deploy, running, serving
from tests.support.processes import PATIENCE, ROOT
from tests.support.sites import equip, set_policy

pytestmark = NEEDS_PROCESSES
SMALL_SITES = {"min-images": 2}
"""The default policy, but for the floor: these sites have 20 images."""


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    return tmp_path_factory.mktemp("kit")


@pytest.fixture(scope="module")
def got(kit):
    port, out = deploy(kit, "012"), kit / "got.json"
    sites = equip(kit, "012", SMALL_SITES)
    set_policy(sites["1"], SMALL_SITES | {"allow-unsealed": True})
    table = {
        "publisher": "flrsp",
        "components": {"serverapp": "cheat:app", "clientapp": "thief:app"},
        "config": {"kit": str(kit), "out": str(out)},
    }
    with ExitStack() as parties:
        parties.enter_context(serving(kit, port, env={"PYTHONPATH": str(ROOT)}))
        for name in "01":
            parties.enter_context(running("join", sites[name].path))
        link = parties.enter_context(running_server(ServerFolder(kit / "server")))
        app = stage_app(link.home / "app", table)
        (app / "cheat.py").write_text("import tests.support.cheating_server as it\napp = it.app\n")
        (app / "thief.py").write_text(f"open({str(kit / 'marker')!r}, 'w')\napp = None\n")
        with link.following(link.submit(app, table["config"])) as follower:
            follower.wait(PATIENCE)
        assert out.exists(), link.log.read_text()
    return json.loads(out.read_text())


def test_the_bundle_never_runs_at_a_site(got, kit):
    assert got["false_sums"]["honest"] == "AN UPDATE"
    assert not (kit / "marker").exists()


def test_subtracting_two_answers_gives_no_image(got):
    found = got["subtraction"]
    assert "not sealed" in found["unsealed"]
    assert found["sealed_difference_is_uniform"]
    assert found["nearest_image"] > 0.1


def test_a_job_that_is_not_approved_or_was_changed_since_gets_no_update(got):
    assert all("flrsp approve" in answer for answer in got["unapproved"])


def test_a_round_that_is_asked_twice_gets_nothing_new(got):
    assert got["asked_twice"]["same_bytes"]
    assert "has answered round 1" in got["asked_twice"]["other_weights"]


@pytest.mark.parametrize(
    ("cheat", "cause"),
    [
        ("offset", "seal is broken: the sum of round 1 is not that of the sites' uploads"),
        ("honest_afterwards", "seal is broken"),
        ("too_few", "below the quorum of 2"),
        ("replayed", "from another round"),
        ("crafted_start", "not those that this site builds"),
    ],
)
def test_false_sums_and_weights_are_refused(got, cheat, cause):
    assert cause in got["false_sums"][cheat]


def test_a_second_dp_run_past_the_budget_is_refused(got):
    first, second = got["second_dp_run"]
    assert first == "AN UPDATE"
    assert "past its DP budget of 8" in second


def test_a_peers_forged_instructions_are_refused(got):
    causes = sorted(got["forged"])
    assert "does not bear the server's signature" in causes[0]
    assert all("for another site or other weights" in cause for cause in causes[1:])
