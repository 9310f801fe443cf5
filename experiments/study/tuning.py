"""Searching a `tune` axis, by the same rule for every row.

The first seed tries the middle of the axis and its two neighbours, and goes on outwards while the
best point is the outermost, or both ways while none has learnt anything. The other seeds run only
at the best. Test accuracy has no say.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from flrsp.experiments.study.results import Outcome

Point = list[Outcome]
"""One for each seed."""


@dataclass(frozen=True)
class Row:
    """Cells that differ only in their seed and along the tuned axis, if there is one."""

    labels: dict[str, str]
    points: list[Point]

    def search(self, has_ended: Callable[[Outcome], bool]) -> tuple[list[Outcome], int | None]:
        """The trials so far, and the place of the best point unless one of them has yet to run."""
        middle, last = len(self.points) // 2, len(self.points) - 1
        if not last:
            return [], 0
        places = [place for place in (middle, middle - 1, middle + 1) if place <= last]
        while True:
            trials = [self.points[place][0] for place in places]
            if not all(map(has_ended, trials)):
                return trials, None
            best = max(places, key=lambda place: _on_validation(self.points[place][0]))
            around = (best - 1, best + 1)
            if not self.points[best][0].has_learnt:  # so which is best is luck
                around = (min(places) - 1, max(places) + 1)
            beside = [p for p in around if 0 <= p <= last and p not in places]
            if not beside:
                return trials, best
            places += beside

    def needed(self, has_ended: Callable[[Outcome], bool]) -> list[Outcome]:
        """As far as that is known by now."""
        trials, best = self.search(has_ended)
        return trials + ([] if best is None else self.points[best])


def rows_of(outcomes: list[Outcome]) -> list[Row]:
    grouped: dict[tuple[str, ...], dict[str, Point]] = defaultdict(lambda: defaultdict(list))
    labels = {}
    for outcome in outcomes:
        cell = outcome.folder.cell
        others = {axis: label for axis, label in cell.labels.items() if axis != cell.tune}
        key = (cell.part, *others.values())
        labels[key] = others
        grouped[key][cell.labels.get(cell.tune, "")].append(outcome)
    return [Row(labels[key], list(points.values())) for key, points in grouped.items()]


def _on_validation(outcome: Outcome) -> float:
    """A run that failed, as by diverging, loses to any other."""
    accuracy = outcome.summary["validation_accuracy"]
    return -1.0 if accuracy is None else float(accuracy)
