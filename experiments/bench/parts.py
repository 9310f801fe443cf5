"""Benchmarks that need no federation."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from flwr.app import Array

from flrsp.clients.reply import update_records
from flrsp.config.defences import DefenceSettings
from flrsp.defences.chain import Chain
from flrsp.experiments.bench.comparison import Comparison, timed
from flrsp.model.layout import Layout
from flrsp.updates import wire
from flrsp.updates.sum import Sum

VALUES, CLIENTS, RATE = 21_000_000, 5, 0.5


def codec(scratch: Path) -> Iterator[Comparison]:
    vectors, layout = torch.randn(CLIENTS, VALUES), Layout({"weight": (VALUES,)}, {}, {})
    chain = Chain(DefenceSettings.parse({"mask-rate": RATE}))

    def ours() -> None:
        total = Sum(VALUES)
        for vector in vectors:
            sent = chain.apply(vector, layout, 1, lambda purpose: np.random.default_rng())
            update = wire.decode_update(update_records(sent))
            update.validate(VALUES)
            total.add(update, 1)
        total.mean()

    def obvious() -> None:
        total, count = torch.zeros(2, VALUES)
        for vector in vectors:
            mask = torch.bernoulli(torch.full_like(vector, 1 - RATE)).bool()
            values, bits = Array(vector[mask]), Array(np.packbits(mask.numpy()))
            mask = torch.from_numpy(np.unpackbits(bits.numpy())).bool()
            total += torch.zeros(VALUES).masked_scatter_(mask, torch.from_numpy(values.numpy()))
            count += mask
        total /= count.clamp(min=1)

    work = "Mask, encode, decode and aggregate 5 x 21 M values"
    yield Comparison(work, timed(ours, 5), "obvious PyTorch", timed(obvious, 5))


def startup(scratch: Path) -> Iterator[Comparison]:
    def run(*arguments: str) -> list[float]:
        command = [sys.executable, *arguments]
        return timed(partial(subprocess.run, command, capture_output=True), 5)

    flrsp = ("-c", "from flrsp_app.cli import main; main()")
    flwr = run("-c", "from flwr.cli.app import app; app()", "--help")
    yield Comparison("`flrsp --help`", run(*flrsp, "--help"), "`flwr --help`", flwr)
    refused = run(*flrsp, "run", "model=resnet43", "--out", str(scratch / "unused"))
    yield Comparison("A refused model name", refused, "`flwr --help`", flwr)
