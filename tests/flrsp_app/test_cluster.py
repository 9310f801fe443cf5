"""`--ray`, on a head and two workers on loopback. scripts/cluster.py separates their folders."""

from contextlib import ExitStack

import pytest
import torch

from flrsp.experiments.runtime.processes import free_port
from flrsp.storage.run_folder import RunFolder
from tests.support.clusters import loopback_cluster
from tests.support.federations import assert_same_model, train, truth_of
from tests.support.gate import Gate
from tests.support.processes import finish, flrsp, rounds_done, start, wait_until, words


@pytest.mark.parametrize(
    ("address", "message"),
    [("auto", "HOST:PORT"), ("ray://127.0.0.1:10001", "HOST:PORT"), (None, "no Ray cluster")],
)
def test_a_wrong_address_is_refused_and_nothing_is_written(tmp_path, address, message):
    address = address or f"127.0.0.1:{free_port()}"
    assert message in flrsp("run", "--ray", address, "--out", tmp_path / "run", code=2)
    assert not (tmp_path / "run").exists()


@pytest.mark.flower
def test_a_cluster_gives_the_model_and_the_truth_of_one_machine_and_survives_a_node(tmp_path):
    there = RunFolder(tmp_path / "there")
    gate, job = Gate(there, rounds=[2]), {"rounds": 4, "capture-rounds": "1,4", "threads": 1}
    here = train(tmp_path / "here", job | {"defence": Gate(RunFolder(tmp_path / "here")).defence})
    job |= {"defence": gate.defence}
    with loopback_cluster() as (address, lose_a_node), ExitStack() as cleanup:
        process = start("run", *words(job), "--ray", address, "--out", there.path)
        cleanup.callback(process.kill)
        wait_until(lambda: rounds_done(there) >= 2)
        finished = there.metrics()[0]
        lose_a_node()
        gate.open(2)
        finish(process)
    assert "A simulation worker died" in there.log.read_text()
    assert there.metrics()[0][: len(finished)] == finished
    assert_same_model(here, there)
    assert len(truth_of(here)) == 6
    torch.testing.assert_close(truth_of(there), truth_of(here), rtol=0, atol=0)
