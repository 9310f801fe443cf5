"""Benchmarks of whole rounds in simulation."""

from collections.abc import Iterator
from contextlib import closing
from itertools import product
from pathlib import Path

from flrsp.experiments.bench.comparison import Comparison
from flrsp.experiments.bench.workloads import Workload, seconds
from flrsp.experiments.run.simulator import Simulator

RESNET, VIT = "resnet34", "vit_small_patch16_224"
FEDSGD = {"model": RESNET, "algorithm": "fedsgd", "rounds": 20}


def _beside_stock(work: str, job: Workload, ours: list[float]) -> Iterator[Comparison]:
    yield Comparison(work, ours, "stock Flower", job.stock())
    yield Comparison(work, ours, "tuned Flower", job.stock(tuned=True))


def fedsgd(scratch: Path) -> Iterator[Comparison]:
    job = Workload(scratch, FEDSGD)
    work, ours = "FedSGD round, ResNet34", seconds(job.ours())
    yield from _beside_stock(work, job, ours)
    yield Comparison(work, ours, "bare loop", job.bare())


def idle(scratch: Path) -> Iterator[Comparison]:
    job = Workload(scratch, FEDSGD, idle=True)
    yield from _beside_stock("That round with no training", job, seconds(job.ours()))


def fedavg(scratch: Path) -> Iterator[Comparison]:
    jobs = ((VIT, 224, 160, 16), (RESNET, 224, 320, 16), (RESNET, 32, 2880, 32))
    for model, side, images, batch in jobs:
        sizes = {"image-size": side, "max-train": images, "batch-size": batch}
        job = Workload(scratch, sizes | {"model": model, "rounds": 4})
        work = f"FedAvg round, {model} at {side} px, {images:,} images"
        yield from _beside_stock(work, job, seconds(job.ours()))


def frozen(scratch: Path) -> Iterator[Comparison]:
    changes = {"model": VIT, "frozen": "*,!head", "max-train": 640, "rounds": 3, "augment": "flip"}
    job = Workload(scratch, changes)
    work, ours = "Round with a frozen ViT-S, 640 images", seconds(job.ours())
    recomputed = seconds(Workload(scratch, changes | {"views": 0}).ours())
    yield Comparison(work, ours, "FLRSP with `views=0`", recomputed)
    yield from _beside_stock(work, job, ours)


def gpu(scratch: Path) -> Iterator[Comparison]:
    for model, algorithm in product((RESNET, VIT), ("fedavg", "fedsgd")):
        changes = {"model": model, "algorithm": algorithm, "rounds": 6}
        job, work = Workload(scratch, changes), f"GPU {algorithm} round, {model}"
        graphed = Workload(scratch, changes | {"fast-gpu": True})
        with closing(Simulator(job.settings)) as simulator:
            plain, fast = (seconds(each.ours_on(simulator)) for each in (job, graphed))
        stock = job.stock()
        yield Comparison(work, plain, "stock Flower", stock)
        yield Comparison(f"{work}, with `fast-gpu`", fast, "stock Flower", stock)
