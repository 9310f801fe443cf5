"""The folders of a run, an audit and a study, read as data frames and pictures."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd
from PIL import Image
from pydantic import BaseModel

from flrsp.experiments.audit import result_file
from flrsp.experiments.audit.result_file import AuditFile, Verdict
from flrsp.experiments.study.report import FIGURES
from flrsp.experiments.study.runner import RESULTS, SUMMARY
from flrsp.storage.documents import read_document
from flrsp.storage.run_folder import RunFolder


@dataclass(frozen=True)
class RunResult:
    path: Path

    @property
    def metrics(self) -> pd.DataFrame:
        """A row for each round."""
        return pd.DataFrame(RunFolder(Path(self.path)).metrics()[0]).set_index("round")


@dataclass(frozen=True)
class AuditResult:
    path: Path

    @cached_property
    def _file(self) -> AuditFile:
        return read_document(Path(self.path, result_file.FILE), AuditFile)

    @property
    def verdict(self) -> Verdict:
        return self._file.verdict

    @property
    def reason(self) -> str:
        return self._file.reason

    @property
    def attacks(self) -> pd.DataFrame:
        """A row for each attack on each update."""
        return _frame(self._file.results)

    @property
    def membership(self) -> pd.DataFrame:
        return _frame(self._file.membership)

    @property
    def picture(self) -> Image.Image | None:
        """The best reconstruction beside its original, if the audit kept pictures."""
        file = Path(self.path, "strongest.png")
        return _picture(file) if file.exists() else None


@dataclass(frozen=True)
class StudyResult:
    path: Path

    @property
    def cells(self) -> pd.DataFrame:
        return pd.read_csv(Path(self.path, RESULTS), dtype={"id": str})

    @property
    def summary(self) -> pd.DataFrame:
        """With the seeds taken together."""
        return pd.read_csv(Path(self.path, SUMMARY), dtype={"name": str})

    @property
    def figures(self) -> dict[str, Image.Image]:
        return {
            file.stem: _picture(file) for file in sorted(Path(self.path, FIGURES).glob("*.png"))
        }


def _frame(rows: Sequence[BaseModel]) -> pd.DataFrame:
    return pd.DataFrame([row.model_dump() for row in rows])


def _picture(file: Path) -> Image.Image:
    with Image.open(file) as image:
        return image.copy()
