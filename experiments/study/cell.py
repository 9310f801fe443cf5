"""A cell's folder, and running the cell in it."""

import shutil
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from flrsp.errors import FlrspError
from flrsp.experiments.audit import result_file
from flrsp.experiments.audit.check import check_update
from flrsp.experiments.audit.runs import audit_run
from flrsp.experiments.run.simulator import Simulator
from flrsp.experiments.run.start import start_run
from flrsp.experiments.study.grid import Cell
from flrsp.plugins import is_plugin
from flrsp.storage.files import write_text
from flrsp.storage.run_folder import RunFolder


@dataclass(frozen=True)
class CellFolder:
    cell: Cell
    study: Path

    @property
    def path(self) -> Path:
        return self.study / "cells" / self.cell.id

    @property
    def run(self) -> RunFolder:
        return RunFolder(self.path / "run")

    @property
    def audit(self) -> Path:
        return self.path / "audit"

    @property
    def error(self) -> Path:
        return self.path / "error.txt"

    @property
    def finished(self) -> bool:
        return (self.audit / result_file.FILE if self.cell.audit else self.run.report).exists()

    def execute(self, simulator: Callable[[], Simulator]) -> None:
        """Takes up where an earlier try stopped."""
        try:
            if self.cell.check and self.cell.audit:
                check_update(self.cell.settings, self.audit, self.cell.audit)
                return
            self._train(simulator)
            if self.cell.audit:
                model = self.cell.settings.model
                typed = {"model": model} if is_plugin(model) else {}
                audit_run(self.run, self.audit, self.cell.audit, typed=typed)
        except FlrspError as error:
            write_text(self.error, str(error))
        except Exception:
            write_text(self.error, traceback.format_exc())

    def _train(self, simulator: Callable[[], Simulator]) -> None:
        run = self.run
        if not run.report.exists():
            started = simulator()
            if not run.settings_file.exists():
                shutil.rmtree(run.path, ignore_errors=True)  # stopped while it was being made
                start_run(self.cell.settings, run)
            started.train(run)
        run.checkpoint.unlink(missing_ok=True)
