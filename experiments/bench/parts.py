"""Masking and aggregation, with no federation."""

from collections.abc import Iterator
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
