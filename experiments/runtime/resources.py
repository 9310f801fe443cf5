"""Sizing simulated clients to the machine."""

import math
from dataclasses import dataclass

import psutil
import torch

from flrsp.config.cores import Cores
from flrsp.config.settings import Settings
from flrsp.rounding import ceil_div
from flrsp.tensors import pick_device

WORKERS_PER_GPU = 5
"""As many as the paper has clients. More only take turns on the card."""
PYTORCH_BYTES = 1e9
BYTES_PER_VALUE = 32
"""Eight float32 copies: weights, gradient, AdamW's two moments, the update and the messages."""
BYTES_PER_PIXEL = 1500
"""The activations of a ResNet34 or a ViT-S, for each pixel of a batch."""
LARGEST_PART = 128
"""A larger batch goes through the model in parts."""
USABLE_MEMORY, USABLE_GPU_MEMORY = 0.7, 0.8
"""The rest is for the server and Ray."""


@dataclass(frozen=True)
class Resources:
    federation_config: str
    """For `flwr run --federation-config`. Flower's own default is 2 nodes and no GPU."""
    cores: Cores


def size_clients(settings: Settings, model_values: int) -> Resources:
    cores = torch.get_num_threads()
    gpus = torch.cuda.device_count() if pick_device(settings.device).type == "cuda" else 0
    pixels = min(settings.batch_size, LARGEST_PART) * (settings.image_size or 0) ** 2
    worker_bytes = PYTORCH_BYTES + BYTES_PER_VALUE * model_values + BYTES_PER_PIXEL * pixels
    fit_in_memory = int(psutil.virtual_memory().total * USABLE_MEMORY / worker_bytes)
    most = min(cores, max(1, fit_in_memory))
    if gpus:
        card = torch.cuda.get_device_properties(0).total_memory
        fit_on_card = int(card * USABLE_GPU_MEMORY / worker_bytes)
        most = min(most, gpus * max(1, min(WORKERS_PER_GPU, fit_on_card)))
    workers = min(settings.sampled(settings.clients), settings.workers or most)
    threads = max(1, cores // workers)
    # Rounded down to thousandths, so that a card's shares never add up to more than 1.
    gpu_share = math.floor(1000 / ceil_div(workers, gpus)) / 1000 if gpus else 0.0
    return Resources(
        f"num-supernodes={settings.clients} init-args-num-cpus={workers * threads} "
        f"client-resources-num-cpus={threads} client-resources-num-gpus={gpu_share}",
        Cores(workers, threads),
    )
