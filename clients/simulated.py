"""The role of a simulated client, which holds its share of the run's own dataset."""

from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import torch
from flwr.app import ArrayRecord, Context, RecordDict

from flrsp.captures.truth import write_truth
from flrsp.clients.holdings import Holdings
from flrsp.clients.node import Node
from flrsp.clients.role import Make, Role
from flrsp.clients.workbench import Workbench
from flrsp.config.cores import Cores
from flrsp.config.job import Job
from flrsp.config.settings import Settings
from flrsp.data.dataset import Dataset, load
from flrsp.data.partition import partition
from flrsp.errors import BadInputError
from flrsp.messages.instruction import Instruction
from flrsp.messages.introduction import Introduction
from flrsp.sealing.replica import Replica
from flrsp.sealing.seal import Unsealed
from flrsp.sealing.secret import Secret
from flrsp.storage.run_folder import RunFolder


class SharedByClients:
    """What the clients that one worker plays have in common."""

    def __init__(self, settings: Settings, dataset: Dataset, run: RunFolder | None = None):
        self.settings, self.dataset, self.run = settings, dataset, run
        self.shares = partition(dataset, settings)
        self._bench: Workbench | None = None
        self._replica: Replica | None = None

    def workbench(self, job: Job) -> Workbench:
        if not self._bench or self._bench.job != job:
            plugins, graphs = self.settings.plugins, self.settings.fast_gpu
            self._bench = Workbench(job, self.dataset, job.device, plugins, graphs)
        return self._bench

    def replica(self, job: Job) -> Replica:
        assert self.run is not None
        if not self._replica or self._replica.job != job:
            layout = self.workbench(job).network.layout
            self._replica = Replica(job, layout, Secret.read(self.run.secret))
        return self._replica


@dataclass(frozen=True)
class Simulated(Role):
    shared: SharedByClients
    number: int
    cores: Cores | None = None
    kept: ArrayRecord = field(default_factory=ArrayRecord)

    def read(self, content: RecordDict, node: int) -> Instruction:
        return Instruction.read(content)

    def introduce(self, instruction: Instruction) -> Introduction:
        own = self.holdings(instruction.job)
        return Introduction(name=own.name, examples=len(own.train), side=own.dataset.side)

    def holdings(self, job: Job) -> Holdings:
        own = self.shared.shares[self.number]
        return Holdings(str(self.number), self.shared.dataset, own, self.kept)

    def workbench(self, job: Job) -> Workbench:
        return self.shared.workbench(job)

    def replica(self, job: Job) -> Replica:
        return self.shared.replica(job)

    def update(self, instruction: Instruction, weights: np.ndarray, make: Make) -> Unsealed:
        settings, run = self.shared.settings, self.shared.run
        if settings.threads:
            torch.set_num_threads(settings.threads)
        elif self.cores:
            torch.set_num_threads(self.cores.threads_for(self.number, settings))
        made, client = make(instruction.job.seed)
        if run and made.round in settings.capture_rounds and not instruction.job.sealed:
            write_truth(run.truth, made.round, made.site, made.update, client.truth())
        return made


def simulated_node(context: Context) -> Node:
    """The data and the plug-ins are those of the run folder on this machine, never a message's."""
    run = RunFolder.of_flower_run(context.run_config, context.run_id)
    return node_in(_stored(run, context.run_id), context)


def node_in(shared: SharedByClients, context: Context) -> Node:
    number, cores = int(context.node_config["partition-id"]), context.run_config.get("cores")
    # Any worker may play this client next, so what it keeps goes in Flower's context.
    kept = context.state.array_records.setdefault("flrsp.kept", ArrayRecord())
    return Node(Simulated(shared, number, Cores.parse(str(cores)) if cores else None, kept))


@lru_cache(maxsize=1)
def _stored(run: RunFolder, run_id: int) -> SharedByClients:
    """One for each worker and each run."""
    settings, facts = run.settings(), run.facts()
    if settings.on_sites:
        raise BadInputError("dataset=sites needs real sites, started with `flrsp join`.")
    dataset = load(settings, facts.model.image_size)
    if dataset.digest != facts.data_digest:
        raise BadInputError(f"The images of {settings.dataset} have changed since the run started.")
    return SharedByClients(settings, dataset, run)
