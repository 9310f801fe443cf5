"""Training a run on Flower's simulated nodes."""

from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from logging import WARNING

from flwr.common import log
from flwr.simulation.ray_transport.ray_actor import pool_size_from_resources
from flwr.superlink.grid import InMemoryGrid

from flrsp.errors import WorkerLostError
from flrsp.experiments.run.preparation import Prepared
from flrsp.experiments.run.remote import remote_app, store_truth
from flrsp.experiments.run.serving import serve_run
from flrsp.experiments.run.start import reopen_run
from flrsp.experiments.runtime.dispatch import Engine
from flrsp.experiments.runtime.ray_grid import RayGrid
from flrsp.experiments.runtime.resources import Sizing
from flrsp.experiments.runtime.workers import Crew, Workers
from flrsp.storage.run_folder import RunFolder

RESTARTS = 2
"""In one round. A worker that keeps dying lacks memory, and starting again will not help."""
NO_ROOM = {"Ray": "no worker has started yet; other work may be using the cluster"}


@dataclass(frozen=True)
class Simulation:
    grid: InMemoryGrid
    engine: Engine
    workers: Workers
    sizing: Sizing | None = None
    """None under plain `flwr run`, where the federation's config says what a client gets."""

    def train(self, run: RunFolder, prepared: Prepared | None = None) -> None:
        """When a worker dies, new ones go on from the last finished round."""
        lost_in: list[int] = []
        while True:
            try:
                self._try(run, prepared or reopen_run(run))
                return
            except WorkerLostError as error:
                log(WARNING, "%s", error)
                self.workers.dismiss()
                prepared = None
                lost_in.append(len(run.metrics()[0]))
                if lost_in.count(lost_in[-1]) > RESTARTS:
                    raise

    def _try(self, run: RunFolder, prepared: Prepared) -> None:
        crew, cores = self._size(prepared)
        self.workers.hire(crew)
        engine, device = self._engine_for(run, prepared, cores), None
        if self.sizing and self.sizing.on_cluster:
            engine = replace(engine, make_app=remote_app(run, prepared))
            device = "cuda" if crew.gpus else "cpu"
        engine.backend.pool = self.workers.ready(partial(run.write_waiting, NO_ROOM))
        if run.waiting():
            run.write_waiting({})
        with closing(RayGrid(self.grid, engine, partial(store_truth, run))) as grid:
            try:
                serve_run(grid, run, prepared, client_device=device)
            finally:
                if grid.is_busy:  # with messages that nobody waits for
                    self.workers.dismiss()

    def _size(self, prepared: Prepared) -> tuple[Crew, str]:
        settings = prepared.settings
        if self.sizing:
            resources = self.sizing.resources(settings, prepared.layout.size)
            return resources.crew, str(resources.cores)
        each = self.engine.backend.client_resources
        count = min(pool_size_from_resources(each), settings.workers or settings.clients)
        return Crew(count, each["num_cpus"], each.get("num_gpus", 0)), ""

    def _engine_for(self, run: RunFolder, prepared: Prepared, cores: str) -> Engine:
        contexts = dict(islice(self.engine.contexts.items(), prepared.settings.clients))
        for context in contexts.values():
            context.run_config = {"out": str(run.path), "cores": cores}
        return replace(self.engine, contexts=contexts)
