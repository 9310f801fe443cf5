import pytest
from ray._common.utils import get_system_memory

from flrsp.config.cores import Cores
from flrsp.config.settings import Settings
from flrsp.experiments.runtime import machines
from flrsp.experiments.runtime.machines import Machine
from flrsp.experiments.runtime.resources import size_clients, size_for_cluster
from flrsp.experiments.runtime.workers import Crew

LARGE, WITH_GPU = Machine(16, 64e9), Machine(16, 64e9, gpus=1, card=80e9)


@pytest.mark.parametrize(
    ("machine", "changes", "cores", "gpu_share"),
    [
        (LARGE, {}, Cores(5, 3), 0),
        (LARGE, {"clients": 100}, Cores(16, 1), 0),
        (LARGE, {"threads": 8}, Cores(2, 8), 0),
        (Machine(16, 2.5e9), {}, Cores(2, 8), 0),
        (WITH_GPU, {"clients": 100}, Cores(5, 3), 0.2),
        (WITH_GPU, {"clients": 100, "device": "cpu"}, Cores(16, 1), 0),
    ],
)
def test_workers_fit_the_cores_the_memory_and_the_card(machine, changes, cores, gpu_share):
    resources = size_clients(Settings.parse(changes), 0, machine)
    assert (resources.cores, resources.crew.gpus) == (cores, gpu_share)


@pytest.mark.parametrize(
    ("nodes", "jobs", "crew"),
    [
        ([LARGE, Machine(7, 64e9), Machine(2, 64e9)], 1, Crew(7, 3, 0)),
        ([LARGE, LARGE], 2, Crew(5, 3, 0)),
        ([Machine(2, 64e9)] * 3, 1, Crew(3, 2, 0)),
        ([LARGE, WITH_GPU, WITH_GPU], 1, Crew(10, 1, 0.2)),
    ],
)
def test_a_cluster_changes_how_many_clients_run_but_not_their_threads(nodes, jobs, crew):
    resources = size_for_cluster(Settings.parse({"clients": 100}), 0, Cores(5, 3), nodes, jobs)
    assert (resources.cores, resources.crew) == (Cores(5, 3), crew)


def test_memory_is_that_of_the_container(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("1000000000\n")
    limits = (str(tmp_path / "version-1"), str(tmp_path / "memory.max"))
    monkeypatch.setattr(machines, "get_system_memory", lambda: get_system_memory(*limits))
    assert machines.this_machine().memory == 0.7e9
