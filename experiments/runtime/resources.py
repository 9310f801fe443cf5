"""Sizing simulated clients to the machine."""

import math
from dataclasses import dataclass

import psutil
import torch

from flrsp.clients.cores import WORKERS_VARIABLE
from flrsp.config.settings import Settings
from flrsp.tensors import pick_device

WORKERS_PER_GPU = 5


@dataclass(frozen=True)
class Resources:
    federation_config: str
    """For `flwr run --federation-config`. Flower's own default is 2 nodes and no GPU."""
    environment: dict[str, str]


def size_clients(settings: Settings, model_values: int) -> Resources:
    cores = torch.get_num_threads()
    gpus = torch.cuda.device_count() if pick_device(settings.device).type == "cuda" else 0
    # A worker holds PyTorch, about eight copies of the model, and one batch's activations.
    pixels = min(settings.batch_size, 128) * (settings.image_size or 0) ** 2
    worker_bytes = 1e9 + 32 * model_values + 1500 * pixels
    most = min(cores, max(1, int(psutil.virtual_memory().total * 0.7 / worker_bytes)))
    if gpus:
        card = torch.cuda.get_device_properties(0).total_memory
        most = min(most, gpus * max(1, min(WORKERS_PER_GPU, int(card * 0.8 / worker_bytes))))
    workers = min(settings.sampled(settings.clients), settings.workers or most)
    threads = max(1, cores // workers)
    gpu_share = math.floor(1000 / math.ceil(workers / gpus)) / 1000 if gpus else 0.0
    return Resources(
        f"num-supernodes={settings.clients} init-args-num-cpus={workers * threads} "
        f"client-resources-num-cpus={threads} client-resources-num-gpus={gpu_share}",
        {WORKERS_VARIABLE: f"{workers}x{threads}"},
    )
