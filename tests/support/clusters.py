"""A Ray head and two workers on loopback.

`ray start` joins a cluster only with Ray's address discovery on, so this uses Ray's own test
cluster, in a process that has our switches.
"""

import sys
from contextlib import contextmanager

from flrsp.experiments.runtime.environment import private_home
from flrsp.experiments.runtime.processes import kept
from tests.support.processes import wait_until

STORE_BYTES = 200_000_000
NODES = f"""
import pathlib, time
from ray.cluster_utils import Cluster

cluster = Cluster()
cluster.add_node(num_cpus=0, include_dashboard=False, object_store_memory={STORE_BYTES})
workers = [cluster.add_node(num_cpus=1, object_store_memory={STORE_BYTES}) for _ in "12"]
pathlib.Path("unfinished").write_text(cluster.address)
pathlib.Path("unfinished").rename("address")
while not pathlib.Path("lose").exists():
    time.sleep(0.05)
cluster.remove_node(workers[0], allow_graceful=False)
pathlib.Path("lost").touch()
time.sleep(1e6)
"""


@contextmanager
def loopback_cluster():
    """Its address, and a function that kills a worker node."""
    with private_home() as (home, environment):

        def lose_a_node():
            (home / "lose").touch()
            wait_until((home / "lost").exists)

        with kept([sys.executable, "-c", NODES], home, environment, home / "ray.log"):
            wait_until((home / "address").exists)
            yield (home / "address").read_text(), lose_a_node
