"""The Ray actors on which Flower's back end runs simulated clients."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version
from typing import Any

import ray
from flwr.simulation.ray_transport.ray_actor import (
    BasicActorPool,
    ClientAppActor,
    pool_size_from_resources,
)
from ray.exceptions import RayError, RayTaskError

from flrsp.errors import FlrspError, WorkerLostError
from flrsp.memory import importing_quickly

STRAGGLER_SECONDS = 60
"""After the first worker is ready. On a cluster that others use, some may never find a place."""
INSTALL = "Install the same FLRSP, in the Python that runs Ray, on every node."


@dataclass(frozen=True)
class Crew:
    count: int
    cpus: float
    gpus: float
    """What Ray reserves for each worker."""


class Workers:
    """They are kept from run to run, with all that they have imported."""

    def __init__(self) -> None:
        self._crew: Crew | None = None
        self._actors: dict[ray.ObjectRef[str], Any] = {}

    def hire(self, crew: Crew) -> None:
        """It returns at once, and they get ready meanwhile."""
        if crew == self._crew:
            return
        self.dismiss()
        reserved = {"num_cpus": crew.cpus, "num_gpus": crew.gpus}
        self._crew, self._pool = crew, BasicActorPool(ClientAppActor, reserved, {})
        self._pool.add_actors_to_pool(crew.count)
        actors: list[Any] = self._pool.pool
        self._actors = {actor.__ray_call__.remote(_warm_up): actor for actor in actors}

    def ready(self, on_wait: Callable[[], None]) -> BasicActorPool:
        """Flower's pool, with the workers that have started."""
        while not ray.wait(list(self._actors), timeout=STRAGGLER_SECONDS)[0]:
            on_wait()
        for _ in range(STRAGGLER_SECONDS):
            started, late = ray.wait(list(self._actors), num_returns=len(self._actors), timeout=1)
            # Ray lists a lost node for a while, so the others may have no place any more.
            if not late or len(started) >= pool_size_from_resources(self._pool.client_resources):
                break
        for call in late:
            ray.kill(self._actors.pop(call))
        try:
            versions = set(ray.get(started))
        except RayTaskError as error:
            raise FlrspError(f"A Ray worker could not start. {INSTALL}\n{error}") from error
        except RayError as error:  # it may have been placed on a node that was lost already
            raise WorkerLostError(error) from error
        if others := versions - {version("flrsp")}:
            raise FlrspError(f"A Ray node has FLRSP {others.pop()}. {INSTALL}")
        self._pool.pool, self._pool.num_actors = list(self._actors.values()), len(self._actors)
        return self._pool

    def dismiss(self) -> None:
        for actor in self._actors.values():
            ray.kill(actor)
        self._crew, self._actors = None, {}


def _warm_up(actor: object) -> str:
    with importing_quickly():
        import_module("flrsp.clients.simulated")
    return version("flrsp")
