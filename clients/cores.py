"""Keeping every core busy to the end of a simulated round."""

import os

import torch

from flrsp.config.settings import Settings

WORKERS_VARIABLE = "FLRSP_WORKERS"
"""Set by the launcher: workers, `x`, and threads for each."""


def take_cores(settings: Settings, number: int) -> None:
    """Clients run in order, so the last few would leave workers idle. They take those cores.

    The threads depend on the client's number and not on timing, so results stay repeatable.
    """
    if layout := os.environ.get(WORKERS_VARIABLE):
        workers, threads = map(int, layout.split("x"))
        last = settings.clients % workers if settings.fraction == 1 else 0
        trailing = number >= settings.clients - last
        torch.set_num_threads(threads * workers // last if trailing else threads)
