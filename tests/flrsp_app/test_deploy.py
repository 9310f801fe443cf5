"""A federation as its operators run it, from a kit that release 0.1.0 wrote."""

import shutil
import ssl
import time
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import psutil
import pytest
import torch

from flrsp.experiments.deployment import contact
from flrsp.experiments.deployment.credentials import certificates, node_key
from flrsp.experiments.deployment.kit import Address
from flrsp.experiments.runtime.processes import free_port
from flrsp.storage.run_folder import RunFolder
from flrsp.storage.server_folder import ServerFolder
from flrsp.storage.site_folder import SiteFolder
from tests.support.deployment import NEEDS_PROCESSES, deploy, read_until, running, serving
from tests.support.federations import weights
from tests.support.fixtures import unpack_version_1
from tests.support.processes import finish, flrsp, start, wait_until, words
from tests.support.sites import ON_SITES, TRUSTING, model_at, set_policy, write_partitions

pytestmark = NEEDS_PROCESSES


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    kit, port = unpack_version_1(tmp_path_factory.mktemp("released")) / "kit", free_port()
    control_port, (authority, certificate, key) = free_port(), certificates("127.0.0.1")
    for file in kit.rglob("address.toml"):
        text = (
            file.read_text().replace("= 9092", f"= {port}").replace("= 9093", f"= {control_port}")
        )
        file.write_text(text)
        file.with_name("ca.crt").write_text(authority)
    (kit / "server/server.pem").write_text(certificate)
    (kit / "server/server.key").write_text(key)
    for site in (kit / "sites").iterdir():
        private, public = node_key()
        (site / "node.key").write_text(private)
        (kit / "server" / f"{site.name}.pub").write_text(public)
        config = site / "site.toml"
        config.write_text(config.read_text().replace("min-images = 2048", "min-images = 10"))
    with serving(kit, port):
        yield kit, port


def test_sites_approve_join_late_crash_and_restart_and_end_with_one_model(served, tmp_path):
    kit, run = served[0], RunFolder(tmp_path / "my run")
    server = ServerFolder(kit / "server")
    north, south, east = (SiteFolder(kit / "sites" / n) for n in ("north", "south", "east"))
    flrsp("secret", north.path)
    assert "exists" in flrsp("secret", north.path, code=2)
    flrsp("deploy", "--add", "east", "--out", kit)
    set_policy(east, TRUSTING)
    write_partitions([site.path / "images" for site in (north, south, east)])
    for site in (south, east):
        shutil.copy(north.secret, site.secret)
    settings = words(ON_SITES | {"clients": 2, "quorum": 2, "rounds": 8, "capture-rounds": 2})
    with ExitStack() as parties:
        joined = [parties.enter_context(running("join", site.path)) for site in (north, south)]
        training = start("run", *settings, "--server", server.path, "--out", run.path)
        parties.callback(training.kill)
        read_until(training, "Waiting for south: its owner has yet to run `flrsp approve`")
        assert "Waiting for south" in flrsp("status", server.path)
        assert "20 distinct images" in read_until(joined[0], "A job is waiting")
        for site in (north, south):
            assert "cannot read the update" in flrsp("approve", site.path, "--yes")

        read_until(training, "Round 2: accuracy")
        joined[1].terminate()
        finish(joined[1])
        read_until(training, "Waiting for south: it is not connected")
        training.terminate()
        command = finish(training, 130).partition("To continue: ")[2]
        assert command == f"flrsp resume '{run.path}' --server {server.path}\n"
        training = start("resume", run.path, "--server", server.path)
        parties.callback(training.kill)
        parties.enter_context(running("join", east.path))
        read_until(training, ", east ")

        family = psutil.Process(joined[0].pid).children(recursive=True)
        [member for member in family if "deployment.worker" in " ".join(member.cmdline())][
            -1
        ].kill()
        read_until(joined[0], "The worker stopped, and starts again")
        parties.enter_context(running("join", south.path))
        finish(training)
        assert "answered up to round" in flrsp("status", east.path)
    rows = run.metrics()[0]
    assert [row["round"] for row in rows] == list(range(1, 9))
    flrsp("open", run.path, "--secret", south.secret, "--out", tmp_path / "opened")
    opened = weights(RunFolder(tmp_path / "opened"))
    delivered = [
        s for s in (north, south, east) if s.path.name not in rows[-1].get("without_model", {})
    ]
    assert len(delivered) >= 2
    for site in delivered:
        torch.testing.assert_close(model_at(site), opened, rtol=0, atol=0)
    assert "are sealed" in flrsp("audit", run.path, "--out", tmp_path / "audit")
    flrsp("deploy", "--remove", "east", "--out", kit)
    wait_until(lambda: "east" not in server.nodes().values())


@pytest.mark.parametrize(
    "path",
    [
        "/v1/control/start-run",
        "/v1/control/register-node",
        "/v1/fleet/register-node",
        "/v1/runtime/pull-task-input",
        "/v1/fleet/get-run/%2e%2e/%2e%2e/control/start-run",
    ],
)
def test_the_sites_port_passes_no_control_route(served, path):
    kit, port = served
    trust = ssl.create_default_context(cafile=kit / "sites/north/ca.crt")
    assert httpx.post(f"https://127.0.0.1:{port}{path}", verify=trust).status_code == 403


@pytest.mark.parametrize(("offset", "word"), [(3600, "ahead"), (-3600, "behind")])
def test_a_clock_that_is_off_is_named(served, monkeypatch, offset, word):
    folder, now = SiteFolder(served[0] / "sites/north"), time.time
    monkeypatch.setattr(contact, "time", SimpleNamespace(time=lambda: now() + offset))
    problem = contact.contact_problem(folder, Address.read(folder.path, "node.key"))
    assert "clock" in problem
    assert word in problem


def test_a_wrong_authority_and_an_unregistered_key_are_refused(served, tmp_path):
    kit = served[0]
    deploy(tmp_path, ["stranger"])
    stranger = tmp_path / "sites/stranger"
    (stranger / "images").mkdir()
    shutil.copy(kit / "server/address.toml", stranger)
    assert "does not pass" in flrsp("join", stranger, code=2)
    shutil.copy(kit / "server/ca.crt", stranger)
    with running("join", stranger) as process:
        assert "Failed to initialize the connection" in read_until(process, "SuperNode stopped")
