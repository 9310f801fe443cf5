"""The report of one run."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from flrsp.config.settings import Settings
from flrsp.experiments.pages.page import chart, write_page
from flrsp.experiments.run.judging import on_validation
from flrsp.experiments.run.score_report import class_rows, client_rows, draw_confusion, percent
from flrsp.model.evaluation import Scores
from flrsp.storage.documents import read_document
from flrsp.storage.run_folder import Row, RunFolder

TEMPLATE = Path(__file__).with_suffix(".html")
CURVES = {
    "Accuracy": {"test": "accuracy", "validation": "validation_accuracy"},
    "Loss": {"test": "loss", "validation": "validation_loss", "training": "train_loss"},
    "Epsilon spent": {"epsilon": "epsilon"},
}
COLOURS = {"test": "C0", "validation": "C2", "training": "C1"}


def write_run_report(run: RunFolder, about_data: Sequence[str] = ()) -> None:
    rows, facts, settings = run.metrics()[0], run.facts(), run.settings()
    scores = read_document(run.scores, Scores) if run.scores.exists() else None
    charts = _curves(rows)
    if scores:
        draw_confusion(charts, scores)
    causes = Counter(pair for row in rows for pair in row.get("left_out", {}).items())
    validated = [row for row in rows if "validation_accuracy" in row]
    values = {
        "settings": settings,
        "shown_settings": _in_effect(settings),
        "last": rows[-1],
        "best": max(validated, key=on_validation, default=None),
        "sent": sum(row["upload_bytes"] for row in rows),
        "dense": sum(4 * facts.shared_values * row["clients"] for row in rows),
        "charts": charts,
        "class_rows": class_rows(scores) if scores else [],
        "client_rows": client_rows(scores) if scores else [],
        "classes": facts.classes,
        "sites": {
            site: f"{own['accuracy']:.1%} of {own['num-examples']:,.0f} test images"
            for site, own in rows[-1].get("sites", {}).items()
        },
        "left_out": {f"Client {c}: {why}": f"{n} round(s)" for (c, why), n in causes.items()},
        "about_data": about_data,
        "held_out": facts.held_out,
        "percent": percent,
    }
    write_page(run.report, f"FLRSP run: {run.path.name}", TEMPLATE, values)


def _curves(rows: list[Row]) -> dict[str, str]:
    """One point is no curve."""
    charts: dict[str, str] = {}
    for title, keys in CURVES.items():
        lines = {label: series(rows, key) for label, key in keys.items()}
        lines = {label: line for label, line in lines.items() if len(line[0]) > 1}
        if lines:
            with chart(charts, title, "round") as axes:
                for label, (x, y) in lines.items():
                    marker = "." if len(x) < 40 else ""
                    axes.plot(x, y, label=label, marker=marker, color=COLOURS.get(label))
                axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
                if len(keys) > 1:
                    axes.legend(frameon=False)
    return charts


def _in_effect(settings: Settings) -> dict[str, Any]:
    """Without those that are unset, or that belong to something which is switched off."""
    idle = {"lr-scale"}
    if not settings.dp_epsilon:
        idle |= {"dp-delta", "dp-clip"}
    if settings.algorithm == "fedsgd":
        idle |= {"local-epochs", "optimizer", "momentum", "weight-decay", "fedprox"}
    elif settings.optimizer != "sgd":
        idle.add("momentum")
    values = settings.values().items()
    return {key: value for key, value in values if key not in idle and value not in ("", [])}


def series(rows: list[Row], key: str) -> tuple[list[int], np.ndarray]:
    having = [row for row in rows if key in row]
    return [row["round"] for row in having], np.array([row[key] for row in having])
