"""DP-SGD beside plain training."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from flrsp.clients.training.batches import Batch
from flrsp.clients.training.dp import PrivateGradient
from flrsp.clients.training.trainer import Trainer
from flrsp.config.privacy import Mechanism
from flrsp.config.settings import Settings
from flrsp.experiments.bench.comparison import Comparison, timed
from flrsp.experiments.bench.workloads import Workload, seconds
from flrsp.experiments.run.preparation import prepare
from flrsp.model.network import Network

STEPS = (("resnet34", 32, 32), ("resnet34", 224, 8), ("vit_tiny_patch16_224", 224, 8))
"""A model, its input size and a batch size."""


def dp(scratch: Path) -> Iterator[Comparison]:
    cores = torch.get_num_threads()
    torch.set_num_threads(1)  # as a client has when there are more clients than cores
    try:
        yield from (_step(*each) for each in STEPS)
    finally:
        torch.set_num_threads(cores)
    job = {"model": "resnet34", "max-train": 1280, "rounds": 4}
    private, plain = (
        seconds(Workload(scratch, job | own).ours()) for own in ({"dp-epsilon": 8}, {})
    )
    yield Comparison("DP round, resnet34 at 32 px, 1,280 images", private, "without DP", plain)


def _step(model: str, side: int, images: int) -> Comparison:
    prepared = prepare(Settings.parse({"model": model, "image-size": side, "algorithm": "fedsgd"}))
    assert prepared.dataset is not None
    network = Network.for_job(prepared.job, prepared.model, torch.device("cpu"))
    trainer = Trainer(network, prepared.job.training)
    batch = Batch(
        *(torch.tensor(a[:images]) for a in (prepared.dataset.images, prepared.dataset.labels))
    )
    private = PrivateGradient(trainer, Mechanism(1.0, 1.0, 1), 1.0, images)
    ours, plain = (timed(partial(trainer.run, [batch], 1, each), 5) for each in (private, None))
    return Comparison(f"DP step, {model} at {side} px, {images} images", ours, "without DP", plain)
