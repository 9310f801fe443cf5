"""A real SuperLink and SuperNodes over TLS, on loopback."""

import shutil
import ssl
from contextlib import ExitStack, contextmanager

import httpx
import pytest
import torch

from flrsp.experiments.deployment.proxy import find_nginx
from flrsp.experiments.runtime.processes import free_port, is_listening
from flrsp.storage.run_folder import RunFolder
from tests.support.federations import train, weights
from tests.support.processes import flrsp, start, wait_until, words
from tests.support.sites import ON_SITES, write_partitions

pytestmark = [
    pytest.mark.flower,
    pytest.mark.skipif(not find_nginx(), reason="needs nginx"),
]


@contextmanager
def running(*arguments):
    with start(*arguments, env={"OMP_NUM_THREADS": "1"}) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.communicate(timeout=30)


def deploy(out, port, sites):
    options = ["--host", "127.0.0.1", "--listen", "127.0.0.1", "--port", port, "--out", out]
    flrsp("deploy", *options, "--control-port", free_port(), *(f"--site={name}" for name in sites))
    write_partitions([out / "sites" / name / "images" for name in sites])
    for name in sites:
        file = out / "sites" / name / "site.toml"
        file.write_text(file.read_text().replace("min-images = ", "min-images = 20 # "))
    return out


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    port = free_port()
    kit = deploy(tmp_path_factory.mktemp("kit"), port, "012")
    with running("serve", kit / "server"):
        wait_until(lambda: is_listening(port))
        yield kit, port


def test_three_sites_get_the_simulations_model(served, tmp_path):
    kit, run = served[0], RunFolder(tmp_path / "deployed")
    changes = {"eval-every": 2, "capture-rounds": 2}
    with ExitStack() as sites:
        for name in "012":
            sites.enter_context(running("join", kit / "sites" / name))
        flrsp("run", *words(ON_SITES | changes), "--server", kit / "server", "--out", run.path)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # sums depend on the number of threads
    simulated = train(tmp_path / "simulated", changes)
    torch.set_num_threads(threads)
    torch.testing.assert_close(weights(run), weights(simulated), rtol=0, atol=0)
    assert run.metrics()[0][-1]["accuracy"] == pytest.approx(simulated.metrics()[0][-1]["accuracy"])
    audit = flrsp("audit", run.path, "--budget", 3, "--out", tmp_path / "audit", code=4)
    assert "no originals" in audit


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
    trust = ssl.create_default_context(cafile=kit / "sites/0/ca.crt")
    assert httpx.post(f"https://127.0.0.1:{port}{path}", verify=trust).status_code == 403


def test_a_wrong_authority_and_an_unregistered_key_are_refused(served, tmp_path):
    kit, port = served
    stranger = deploy(tmp_path, port, "0") / "sites/0"
    assert "does not pass" in flrsp("join", stranger, code=2)
    shutil.copy(kit / "server/ca.crt", stranger)
    with running("join", stranger) as process:
        output = ""
        while "SuperNode stopped" not in output:
            output += process.stdout.readline() or pytest.fail(output)
    assert "SuperNode ID" not in output
