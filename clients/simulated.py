"""The role of a simulated client, which holds its share of the run's own dataset."""

from dataclasses import dataclass
from functools import lru_cache

import torch
from flwr.app import Context

from flrsp.captures.truth import write_truth
from flrsp.clients.client import FlrspClient
from flrsp.clients.holdings import Holdings
from flrsp.clients.node import Node
from flrsp.clients.workbench import Workbench
from flrsp.config.cores import Cores
from flrsp.config.job import Job
from flrsp.config.settings import Settings
from flrsp.data.dataset import Dataset, load
from flrsp.data.partition import partition
from flrsp.errors import BadInputError
from flrsp.storage.run_folder import RunFolder
from flrsp.updates.update import Update


class Simulation:
    """What the clients that one worker plays have in common."""

    def __init__(self, settings: Settings, dataset: Dataset, run: RunFolder | None = None):
        self.settings, self.dataset, self.run = settings, dataset, run
        self.shares = partition(dataset, settings)
        self._bench: Workbench | None = None

    def workbench(self, job: Job) -> Workbench:
        if not self._bench or self._bench.job != job:
            self._bench = Workbench(job, self.dataset, job.device, self.settings.plugins)
        return self._bench


@dataclass(frozen=True)
class Simulated:
    simulation: Simulation
    number: int
    cores: Cores | None = None

    def holdings(self, job: Job) -> Holdings:
        simulation = self.simulation
        return Holdings(str(self.number), simulation.dataset, simulation.shares[self.number])

    def workbench(self, job: Job) -> Workbench:
        return self.simulation.workbench(job)

    def seed(self, job: Job) -> int:
        return job.seed

    def before_training(self, job: Job) -> None:
        if self.cores:
            torch.set_num_threads(self.cores.threads_for(self.number, self.simulation.settings))

    def after_training(self, client: FlrspClient, server_round: int, update: Update) -> None:
        run = self.simulation.run
        if run and server_round in self.simulation.settings.capture_rounds:
            write_truth(run.truth, server_round, str(self.number), update, client.truth())

    def before_scoring(self, job: Job) -> None:
        """Simulated data has nothing to keep back."""

    def explain(self, error: Exception) -> str:
        return str(error)


def simulated_node(context: Context) -> Node:
    """The data and the plug-ins are those of the run folder on this machine, never a message's."""
    run = RunFolder.of_flower_run(context.run_config, context.run_id)
    cores = str(context.run_config.get("cores", ""))
    role = Simulated(
        _simulation(run, context.run_id),
        int(context.node_config["partition-id"]),
        Cores.parse(cores) if cores else None,
    )
    return Node(role)


@lru_cache(maxsize=1)
def _simulation(run: RunFolder, run_id: int) -> Simulation:
    """One for each worker and each Flower run."""
    settings, facts = run.settings(), run.facts()
    if settings.on_sites:
        raise BadInputError("dataset=sites needs real sites; this is a simulation.")
    dataset = load(settings, facts.model.image_size)
    if dataset.digest != facts.data_digest:
        raise BadInputError(f"The images of {settings.dataset} have changed since the run started.")
    return Simulation(settings, dataset, run)
