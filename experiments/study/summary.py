"""A study's results with the seeds taken together: one line for each place in a part's grid."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import mean, median, stdev
from typing import Any

from scipy.stats import t as students_t

from flrsp.experiments.study.cell import CellFolder
from flrsp.experiments.study.results import Outcome
from flrsp.experiments.study.tuning import Row, rows_of
from flrsp.storage.sheets import write_sheet

CONFIDENCE = 0.95
MEDIANS = ("epsilon", "ssim", "ssim_mask_blind", "best_stranger_ssim", "membership_auc")
BARE_VALUE = re.compile(r"[\d.e+-]+|True|False")
"""A label that means nothing without its axis."""


@dataclass
class Line:
    seeds: list[Outcome]
    labels: dict[str, str]
    tuned: str = ""
    """The point of the part's `tune` axis that did best on the validation images."""
    at_edge: bool = False
    """Whether that was the axis's first or last, so that a better one may lie beyond it."""
    baseline: "Line | None" = None

    @property
    def name(self) -> str:
        labels = [
            f"{axis}={label}" if BARE_VALUE.fullmatch(label) else label
            for axis, label in self.labels.items()
        ]
        return ", ".join(labels) or self.seeds[0].folder.cell.part

    def column(self, key: str) -> list[Any]:
        return [value for seed in self.seeds if (value := seed.summary[key]) is not None]

    def differences(self) -> list[float]:
        """Accuracy less the baseline's, seed by seed: both then have the same images and start."""
        pairs = zip(self.seeds, self.baseline.seeds if self.baseline else [], strict=False)
        both = [(ours.summary["accuracy"], theirs.summary["accuracy"]) for ours, theirs in pairs]
        return [ours - theirs for ours, theirs in both if None not in (ours, theirs)]

    @cached_property
    def figures(self) -> dict[str, Any]:
        accuracies, verdicts = self.column("accuracy"), Counter(self.column("verdict"))
        means = ("accuracy", "validation_accuracy", "bytes_an_upload")
        return {
            "seeds": sum(bool(seed.metrics or seed.findings) for seed in self.seeds),
            **{key: mean(values) if (values := self.column(key)) else None for key in means},
            "accuracy_deviation": stdev(accuracies) if len(accuracies) > 1 else None,
            "accuracy_margin": margin(accuracies),
            "difference": mean(differences) if (differences := self.differences()) else None,
            "difference_margin": margin(differences),
            **{key: median(values) if (values := self.column(key)) else None for key in MEDIANS},
            **{key: sum(self.column(key)) for key in ("updates_attacked", "pictures_recognised")},
            "verdict": ", ".join(
                v if len(verdicts) == 1 else f"{n} {v}" for v, n in verdicts.items()
            ),
        }


def margin(values: list[float]) -> float | None:
    """Half the width of the mean's confidence interval."""
    if len(values) < 2:
        return None
    factor = students_t.ppf((1 + CONFIDENCE) / 2, len(values) - 1)
    return float(factor * stdev(values) / len(values) ** 0.5)


def summarise(outcomes: list[Outcome]) -> dict[str, list[Line]]:
    """The lines of each part."""
    parts = defaultdict(list)
    for row in rows_of(outcomes):
        parts[row.points[0][0].folder.cell.part].append(_line(row))
    for lines in parts.values():
        _link_baselines(lines)
    return dict(parts)


def counted_cells(parts: dict[str, list[Line]]) -> dict[Path, CellFolder]:
    """The cells behind the lines, and so not the tuning trials that lost."""
    folders = [seed.folder for lines in parts.values() for line in lines for seed in line.seeds]
    return {folder.path: folder for folder in folders}


def _link_baselines(lines: list[Line]) -> None:
    by_labels = {tuple(line.labels.items()): line for line in lines}
    for line in lines:
        if baseline := line.seeds[0].folder.cell.baseline:
            axis, point = baseline
            if line.labels[axis] != point:
                line.baseline = by_labels[tuple((line.labels | {axis: point}).items())]


def _line(row: Row) -> Line:
    best = row.search(lambda outcome: outcome.summary["status"] != "not run")[1]
    if best is None:
        return Line([Outcome(seed.folder, [], None) for seed in row.points[0]], row.labels)
    cell = row.points[best][0].folder.cell
    at_edge = bool(cell.tune) and best in (0, len(row.points) - 1)
    return Line(row.points[best], row.labels, cell.labels.get(cell.tune, ""), at_edge)


def write_summary(parts: dict[str, list[Line]], path: Path) -> None:
    rows = []
    for part, lines in parts.items():
        for line in lines:
            used = {key: v for key, v in line.seeds[0].settings_used().items() if key != "seed"}
            tuning = {"tuned": line.tuned, "tuned_at_edge": line.at_edge if line.tuned else None}
            rows.append({"part": part, "name": line.name} | line.figures | tuning | used)
    write_sheet(path, rows)
