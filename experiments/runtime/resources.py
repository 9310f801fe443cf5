"""Sizing simulated clients to this machine, or to a cluster."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from flrsp.config.cores import Cores
from flrsp.config.settings import Settings
from flrsp.errors import FlrspError
from flrsp.experiments.runtime.machines import Machine, cluster_machines, this_machine
from flrsp.experiments.runtime.workers import Crew
from flrsp.rounding import ceil_div

WORKERS_PER_GPU = 5
"""As many as the paper has clients. More only take turns on the card."""
PYTORCH_BYTES = 1e9
BYTES_PER_VALUE = 32
"""Eight float32 copies: weights, gradient, AdamW's two moments, the update and the messages."""
BYTES_PER_PIXEL = 1500
"""The activations of a ResNet34 or a ViT-S, for each pixel of a batch."""
LARGEST_PART = 128
"""A larger batch goes through the model in parts."""
USABLE_GPU_MEMORY = 0.8
NEXT_TO_NO_CPU = 0.001
"""On one machine the cores are ours to divide, and Ray need not count them."""


@dataclass(frozen=True)
class Resources:
    cores: Cores
    crew: Crew


@dataclass(frozen=True)
class Sizing:
    on_cluster: bool
    jobs: int

    def resources(self, settings: Settings, model_values: int) -> Resources:
        here = size_clients(settings, model_values, this_machine())
        if not self.on_cluster:
            return here
        return size_for_cluster(settings, model_values, here.cores, cluster_machines(), self.jobs)


def size_clients(settings: Settings, model_values: int, machine: Machine) -> Resources:
    gpus = 0 if settings.device == "cpu" else machine.gpus
    fit = _fit(machine, settings.threads or 1, _worker_bytes(settings, model_values), bool(gpus))
    workers = min(settings.sampled(settings.clients), settings.workers or max(1, fit))
    cores = Cores(workers, settings.threads or max(1, machine.cores // workers))
    return Resources(cores, Crew(workers, NEXT_TO_NO_CPU, _gpu_share(workers, gpus)))


def size_for_cluster(
    settings: Settings, model_values: int, cores: Cores, nodes: Sequence[Machine], jobs: int
) -> Resources:
    """Sums round differently on more threads. So each client keeps the `cores` that it has on one
    machine, and a cluster changes only how many run at once. `jobs` runs share it."""
    if not nodes:
        raise FlrspError("No node of the Ray cluster offers a CPU.")
    with_gpus = [node for node in nodes if node.gpus and settings.device != "cpu"]
    nodes, on_gpu = with_gpus or nodes, bool(with_gpus)
    cpus = 1 if on_gpu else min(cores.threads, max(node.cores for node in nodes))
    worker_bytes = _worker_bytes(settings, model_values)
    fit = max(1, sum(_fit(node, cpus, worker_bytes, on_gpu) for node in nodes) // jobs)
    workers = min(settings.sampled(settings.clients), settings.workers or fit, fit)
    gpus = sum(node.gpus for node in with_gpus)
    return Resources(cores, Crew(workers, cpus, _gpu_share(workers * jobs, gpus)))


def _worker_bytes(settings: Settings, model_values: int) -> float:
    pixels = min(settings.batch_size, LARGEST_PART) * (settings.image_size or 0) ** 2
    return PYTORCH_BYTES + BYTES_PER_VALUE * model_values + BYTES_PER_PIXEL * pixels


def _fit(machine: Machine, threads: int, worker_bytes: float, on_gpu: bool) -> int:
    most = min(machine.cores // threads, max(1, int(machine.memory / worker_bytes)))
    if not on_gpu:
        return most
    fit_on_card = int(machine.card * USABLE_GPU_MEMORY / worker_bytes)
    return min(most, machine.gpus * max(1, min(WORKERS_PER_GPU, fit_on_card)))


def _gpu_share(workers: int, gpus: int) -> float:
    """Rounded down to thousandths, so that a card's shares never add up to more than 1."""
    return math.floor(1000 / ceil_div(workers, gpus)) / 1000 if gpus else 0.0
