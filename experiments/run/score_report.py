"""The parts of a run's report that are about classes and clients."""

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from flrsp.errors import printable
from flrsp.experiments.pages.page import chart
from flrsp.model.evaluation import Scores

MOST_ROWS = 30
"""Of classes or clients. Beyond it the worst are listed, and `scores.json` has all."""
MOST_NAMED = 12
"""Classes whose names and counts fit into the confusion matrix."""
NAME_LENGTH = 14
MOST_DRAWN = 1000


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def class_rows(scores: Scores) -> list[list[Any]]:
    classes = scores.classes
    if len(classes) > MOST_ROWS:
        classes = sorted((c for c in classes if c.images), key=lambda c: c.recall or 0)[:MOST_ROWS]
    return [[c.name, f"{c.images:,}", percent(c.recall), percent(c.precision)] for c in classes]


def client_rows(scores: Scores) -> list[list[Any]]:
    clients = [(name, own) for name, own in scores.clients.items() if own.accuracy is not None]
    if len(clients) > MOST_ROWS:
        clients = sorted(clients, key=lambda pair: pair[1].accuracy or 0)[:MOST_ROWS]
    return [[name, f"{own.images:,}", percent(own.accuracy)] for name, own in clients]


def draw_confusion(charts: dict[str, str], scores: Scores) -> None:
    """Each row is shaded by its own shares, so that a rare class shows as well as a common one."""
    count = len(scores.classes)
    if count > MOST_DRAWN:
        return
    matrix = np.zeros((count, count), int)
    for true, predicted, images in scores.confusion:
        matrix[true, predicted] = images
    shares = matrix / matrix.sum(1, keepdims=True).clip(min=1)
    with chart(charts, "Confusion matrix", "predicted", grid=False) as axes:
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
        axes.set_ylabel("true")
        if count > MOST_NAMED:
            axes.yaxis.set_major_locator(MaxNLocator(integer=True))
            return
        names = [printable(each.name)[:NAME_LENGTH] for each in scores.classes]
        axes.set_xticks(range(count), names, rotation=40, ha="right", size=8, parse_math=False)
        axes.set_yticks(range(count), names, size=8, parse_math=False)
        for true, predicted, images in scores.confusion:
            colour = "white" if shares[true, predicted] > 0.5 else "black"
            axes.text(predicted, true, str(images), ha="center", va="center", size=7, c=colour)
