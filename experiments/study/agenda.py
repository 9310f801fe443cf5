"""Which of a study's cells are to run. A trial that ends can call for more."""

from collections import defaultdict, deque
from pathlib import Path

from flrsp.experiments.study.cell import CellFolder
from flrsp.experiments.study.results import Outcome
from flrsp.experiments.study.tuning import Row, rows_of


class Agenda:
    def __init__(self, outcomes: list[Outcome]):
        self.waiting: deque[CellFolder] = deque()
        self.needed: set[Path] = set()
        """The folders of all cells that count, finished or not, as far as that is known by now."""
        self._ended = {each.folder.path for each in outcomes if each.folder.finished}
        self._rows_with: dict[Path, list[Row]] = defaultdict(list)
        for row in rows_of(outcomes):
            for point in row.points:
                for outcome in point:
                    self._rows_with[outcome.folder.path].append(row)
            self.waiting += self._newly_needed(row)

    def end(self, folder: CellFolder) -> None:
        """What follows from it goes first, so that a study that is stopped has whole rows."""
        self._ended.add(folder.path)
        for row in self._rows_with[folder.path]:
            for point in row.points:
                if point[0].folder.path == folder.path:
                    point[0] = Outcome.read(point[0].folder)
            self.waiting.extendleft(reversed(self._newly_needed(row)))

    def _newly_needed(self, row: Row) -> list[CellFolder]:
        counted = row.needed(lambda outcome: outcome.folder.path in self._ended)
        new = {e.folder.path: e.folder for e in counted if e.folder.path not in self.needed}
        self.needed.update(new)
        return [folder for path, folder in new.items() if path not in self._ended]
