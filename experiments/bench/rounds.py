"""Benchmarks of whole rounds in simulation."""

from collections.abc import Iterator
from pathlib import Path

from flrsp.experiments.bench.comparison import Comparison
from flrsp.experiments.bench.workloads import Workload, seconds

RESNET, VIT = "resnet34", "vit_small_patch16_224"


def fedsgd(scratch: Path) -> Iterator[Comparison]:
    job = Workload(scratch, {"model": RESNET, "algorithm": "fedsgd", "rounds": 20})
    work, ours = "FedSGD round, ResNet34", seconds(job.ours())
    yield Comparison(work, ours, "stock Flower", job.stock())
    yield Comparison(work, ours, "bare loop", job.bare())


def idle(scratch: Path) -> Iterator[Comparison]:
    job = Workload(scratch, {"model": RESNET, "algorithm": "fedsgd", "rounds": 20}, idle=True)
    yield Comparison(
        "That round with no training", seconds(job.ours()), "stock Flower", job.stock()
    )


def fedavg(scratch: Path) -> Iterator[Comparison]:
    for model, images, batch in ((RESNET, 2880, 32), (VIT, 160, 16)):
        job = Workload(
            scratch, {"model": model, "max-train": images, "batch-size": batch, "rounds": 3}
        )
        work = f"FedAvg epoch, {model}, {images:,} images"
        yield Comparison(work, seconds(job.ours()), "bare loop", job.bare())


def gpu(scratch: Path) -> Iterator[Comparison]:
    for model in (RESNET, VIT):
        for algorithm in ("fedavg", "fedsgd"):
            job = Workload(scratch, {"model": model, "algorithm": algorithm, "rounds": 6})
            yield Comparison(
                f"GPU {algorithm} round, {model}", seconds(job.ours()), "stock Flower", job.stock()
            )
