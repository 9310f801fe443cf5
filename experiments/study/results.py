"""What a study's cells found, read once, and as one row for each cell."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any, Self

from flrsp.errors import BadInputError
from flrsp.experiments.audit import result_file
from flrsp.experiments.audit.result_file import AuditFile, PictureResult
from flrsp.experiments.study.cell import CellFolder
from flrsp.storage.documents import read_document
from flrsp.storage.run_folder import Row
from flrsp.storage.sheets import write_sheet

BEYOND_CHANCE = 1.25
"""Times the accuracy of guessing. With ten classes, luck on 1,000 images stays below it 99 times
in 100."""


@dataclass(frozen=True)
class Outcome:
    folder: CellFolder
    metrics: list[Row]
    findings: AuditFile | None

    @classmethod
    def read(cls, folder: CellFolder) -> Self:
        metrics = folder.run.metrics()[0] if folder.run.report.exists() else []
        if not (folder.cell.audit and folder.finished):
            return cls(folder, metrics, None)
        try:
            return cls(folder, metrics, read_document(folder.audit / result_file.FILE, AuditFile))
        except BadInputError as error:
            raise BadInputError(f"{error} Delete it, and the cell is audited again.") from error

    def best_results(self, mask_aware: bool | None = None) -> list[PictureResult]:
        """For each update, the best result of any attack, or of the mask-blind or -aware ones."""
        by_update = defaultdict(list)
        for row in self.findings.results if self.findings else []:
            if row.ssim and mask_aware in (None, row.mask_aware):
                by_update[row.round, row.client].append(row)
        return [max(rows, key=lambda row: max(row.ssim)) for rows in by_update.values()]

    def best_ssims(self, mask_aware: bool | None = None) -> list[float]:
        return [max(row.ssim) for row in self.best_results(mask_aware)]

    @cached_property
    def summary(self) -> dict[str, Any]:
        """An SSIM is the median over updates of the best image rebuilt."""
        rows, best = self.metrics, self.best_results()
        last, uploads = rows[-1] if rows else {}, sum(row["clients"] for row in rows)
        results = self.findings.results if self.findings else ()
        membership = self.findings.membership if self.findings else ()
        leaking = {(row.round, row.client) for row in results if row.leaks}
        return {
            "status": _status(self.folder),
            **{key: last.get(key) for key in ("accuracy", "loss", "epsilon")},
            **{key: sum(row[key] for row in rows) or None for key in ("seconds", "upload_bytes")},
            "verdict": self.findings.verdict if self.findings else None,
            "ssim": _middle(self.best_ssims()),
            "ssim_mask_blind": _middle(self.best_ssims(mask_aware=False)),
            "ssim_mask_aware": _middle(self.best_ssims(mask_aware=True)),
            "best_stranger_ssim": _middle([max(row.best_stranger_ssim) for row in best]),
            "chance_ssim": _middle([row.chance_ssim or 0.0 for row in best]),
            "validation_accuracy": last.get("validation_accuracy"),
            "bytes_an_upload": sum(row["upload_bytes"] for row in rows) / uploads
            if uploads
            else None,
            "updates_attacked": len(best) if self.findings else None,
            "pictures_recognised": len(leaking) if self.findings else None,
            "membership_auc": _middle([result.auc for result in membership]),
        }

    @cached_property
    def has_learnt(self) -> bool:
        """Whether it does clearly better than guessing on the validation images."""
        if (accuracy := self.summary["validation_accuracy"]) is None:
            return False
        return bool(accuracy > BEYOND_CHANCE / len(self.folder.run.facts().classes))

    def settings_used(self) -> dict[str, Any]:
        """A run records the values that were chosen for it, such as its learning rate."""
        run = self.folder.run
        return (
            run.settings() if run.settings_file.exists() else self.folder.cell.settings
        ).values()


def _middle(values: list[float]) -> float | None:
    return median(values) if values else None


def _status(folder: CellFolder) -> str:
    if folder.finished:
        return "done"
    return "failed" if folder.error.exists() else "not run"


def write_csv(outcomes: list[Outcome], path: Path) -> None:
    rows = []
    for outcome in outcomes:
        cell = outcome.folder.cell
        names = {"part": cell.part, "cell": cell.label, "id": cell.id}
        rows.append(names | outcome.summary | cell.settings.values())
    write_sheet(path, rows)
