import os

import pytest
import torch
from flwr.supercore.task_identity import TaskIdentity
from hypothesis import settings

from flrsp.experiments.runtime.environment import NO_OUTSIDE_CONTACT
from flrsp.memory import importing_quickly, reuse_memory

os.environ.update(NO_OUTSIDE_CONTACT, HF_HUB_OFFLINE="1")
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 (at Ray's 15, other tests starve its workers)
reuse_memory()
settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["FLRSP_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with importing_quickly():
        return (yield)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
