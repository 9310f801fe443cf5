"""A study's results as one row for each cell."""

from pathlib import Path
from statistics import median
from typing import Any

from flrsp.experiments.study.cell import CellFolder
from flrsp.storage.sheets import write_sheet


def summary(folder: CellFolder) -> dict[str, Any]:
    """The cell's outcome. An SSIM is the median over updates of the best image rebuilt."""
    rows, audit = folder.metrics(), folder.findings()
    last = rows[-1] if rows else {}
    best = folder.best_results()

    def middle(values: list[float]) -> float | None:
        return median(values) if values else None

    return {
        "status": _status(folder),
        **{key: last.get(key) for key in ("accuracy", "loss", "epsilon")},
        **{key: sum(row[key] for row in rows) or None for key in ("seconds", "upload_bytes")},
        "verdict": audit.verdict if audit else None,
        "ssim": middle(folder.best_ssims()),
        "ssim_mask_blind": middle(folder.best_ssims(mask_aware=False)),
        "ssim_mask_aware": middle(folder.best_ssims(mask_aware=True)),
        "best_stranger_ssim": middle([max(row.best_stranger_ssim) for row in best]),
        "chance_ssim": middle([row.chance_ssim or 0.0 for row in best]),
    }


def _status(folder: CellFolder) -> str:
    if folder.finished:
        return "done"
    return "failed" if folder.error.exists() else "not run"


def write_csv(folders: list[CellFolder], path: Path) -> None:
    rows = [
        {"part": f.cell.part, "cell": f.cell.label, "id": f.cell.id, **summary(f)}
        | f.cell.settings.values()
        for f in folders
    ]
    write_sheet(path, rows)
