"""The report of a study, and its tables and figures as files."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from flrsp.experiments.pages.page import chart_source, picture, save_chart, write_page
from flrsp.experiments.study.charts import charts_of
from flrsp.experiments.study.results import Outcome
from flrsp.experiments.study.summary import Line, counted_cells
from flrsp.experiments.study.tables import accuracy_of, difference_of, table_of, write_latex
from flrsp.storage.files import writing

TEMPLATE = Path(__file__).with_suffix(".html")
TABLES, FIGURES = "tables", "figures"
LONGEST_STEM = 60


def write_study_report(outcomes: list[Outcome], parts: dict[str, list[Line]], out: Path) -> None:
    folders = [outcome.folder for outcome in outcomes]
    for name in (TABLES, FIGURES):
        with writing(out / name):
            (out / name).mkdir(exist_ok=True)
    counted = counted_cells(parts)
    errors: dict[str, str] = {}
    lost: dict[str, str] = {}
    for folder in folders:
        if folder.error.exists():
            listed = errors if folder.path in counted else lost
            listed[str(folder.cell)] = folder.error.read_text("utf-8")
    values = {
        "done": sum(folder.finished for folder in folders),
        "total": len(folders) - len(lost),
        "parts": [
            _part(name, parts[name], stem, out) for name, stem in _stems(list(parts)).items()
        ],
        "errors": errors,
        "lost": lost,
    }
    write_page(out / "report.html", f"FLRSP study: {out.name}", TEMPLATE, values)


def _stems(names: list[str]) -> dict[str, str]:
    """For each part, a name that is fit for its files and for LaTeX."""
    stems: dict[str, str] = {}
    for number, name in enumerate(names, 1):
        stem = re.sub("[^a-z0-9]+", "-", name.lower()).strip("-")[:LONGEST_STEM] or "part"
        stems[name] = f"{stem}--{number}" if stem in stems.values() else stem
    return stems


def _part(name: str, lines: list[Line], stem: str, out: Path) -> dict[str, Any]:
    heads, rows = table = table_of(lines)
    write_latex(table, out / TABLES / f"{stem}.tex")
    charts = {}
    for kind, figure in charts_of(lines):
        for suffix in ("pdf", "png"):
            save_chart(figure, out / FIGURES / f"{stem}-{kind}.{suffix}")
        charts[figure.axes[0].get_title("left")] = chart_source(figure)
    strips = {}
    for line in lines:
        if (file := line.seeds[0].folder.audit / "strongest.png").exists():
            with Image.open(file) as strip:
                strips[line.name] = picture(np.array(strip.convert("RGB")).transpose(2, 0, 1) / 255)
    shown = {"heads": heads, "rows": rows, "charts": charts, "strips": strips}
    return {"name": name, "finding": finding_of(lines), **shown}


def finding_of(lines: list[Line]) -> str:
    """What the part shows, in a sentence or two."""
    sentences = []
    trained = [line for line in lines if line.column("accuracy")]
    trained.sort(key=lambda line: line.figures["accuracy"])
    if compared := [line for line in trained if line.figures["difference_margin"] is not None]:
        sentences.append(_against_the_baseline(compared))
    elif len(trained) > 1:
        worst, best = (f"{accuracy_of(line)}% ({line.name})" for line in (trained[0], trained[-1]))
        sentences.append(f"Accuracy runs from {worst} to {best}.")
    elif trained:
        sentences.append(f"Accuracy is {accuracy_of(trained[0])}%.")
    if audited := [line for line in lines if line.figures["verdict"]]:
        sentences.append(_audit_finding(audited))
    if edges := sum(line.at_edge for line in lines):
        sentences.append(f"In {edges} of the rows the best tuning is at the edge of its axis.")
    return " ".join(sentences) or "No cell has finished."


def _against_the_baseline(lines: list[Line]) -> str:
    lines = sorted(lines, key=lambda line: line.figures["difference"])
    lowest, highest = (f"{difference_of(line)} ({line.name})" for line in (lines[0], lines[-1]))
    _, baseline = lines[0].seeds[0].folder.cell.baseline or ("", "")
    against = f"Against the baseline ({baseline}), accuracy in points"
    if len(lines) == 1:
        return f"{against} is {lowest}."
    clear = sum(
        abs(line.figures["difference"]) > line.figures["difference_margin"] for line in lines
    )
    return (
        f"{against} runs from {lowest} to {highest}. "
        f"{clear} of {len(lines)} differences exceed their interval."
    )


def _audit_finding(lines: list[Line]) -> str:
    leaking = sum("leaks" in line.column("verdict") for line in lines)
    clean = sum(set(line.column("verdict")) == {"no-leak-found"} for line in lines)
    counts = {
        "found a leak": leaking,
        "found no leak": clean,
        "could not tell": len(lines) - leaking - clean,
    }
    said = [
        what if count == len(lines) else f"{what} in {count} of {len(lines)} rows"
        for what, count in counts.items()
        if count
    ]
    pictures, updates = (
        sum(line.figures[key] for line in lines)
        for key in ("pictures_recognised", "updates_attacked")
    )
    rebuilt = f" Pictures came back from {pictures} of {updates} updates." if pictures else ""
    return f"The audit {', and '.join(said)}.{rebuilt}"
