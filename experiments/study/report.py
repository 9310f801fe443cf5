"""The report of a study."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from PIL import Image

from flrsp.experiments.pages.page import chart, picture, write_page
from flrsp.experiments.run.report import series
from flrsp.experiments.study.results import Outcome

TEMPLATE = Path(__file__).with_suffix(".html")
SSIMS = {
    "SSIM, mask-blind": "ssim_mask_blind",
    "SSIM, strongest": "ssim",
    "Stranger": "best_stranger_ssim",
}
Groups = dict[str, list[Outcome]]


def write_study_report(outcomes: list[Outcome], path: Path) -> None:
    parts: dict[str, Groups] = defaultdict(lambda: defaultdict(list))
    folders = [outcome.folder for outcome in outcomes]
    for outcome in outcomes:
        parts[outcome.folder.cell.part][outcome.folder.cell.label].append(outcome)
    values = {
        "done": sum(folder.finished for folder in folders),
        "total": len(folders),
        "parts": [_part(name, groups) for name, groups in parts.items()],
        "errors": {str(f.cell): f.error.read_text("utf-8") for f in folders if f.error.exists()},
    }
    write_page(path, f"FLRSP study: {path.parent.name}", TEMPLATE, values)


def _part(name: str, groups: Groups) -> dict[str, Any]:
    rows = [_row(seeds) for seeds in groups.values()]
    heads = [
        head for head in {h: None for row in rows for h in row} if any(r.get(head) for r in rows)
    ]
    strips = {}
    for number, (label, seeds) in enumerate(groups.items(), 1):
        if (file := seeds[0].folder.audit / "strongest.png").exists():
            with Image.open(file) as strip:
                strips[f"{number}. {label}"] = picture(
                    np.array(strip.convert("RGB")).transpose(2, 0, 1) / 255
                )
    rows = [dict.fromkeys(heads, "") | row for row in rows]
    return {"name": name, "heads": heads, "rows": rows, "charts": _charts(groups), "strips": strips}


def _column(seeds: list[Outcome], key: str) -> list[Any]:
    return [value for seed in seeds if (value := seed.summary[key]) is not None]


def _row(seeds: list[Outcome]) -> dict[str, str]:
    accuracy = 100 * np.array(_column(seeds, "accuracy"))
    spread = f" ± {accuracy.std(ddof=1):.1f}" if len(accuracy) > 1 else ""
    medians = {"Epsilon": "epsilon", **SSIMS}
    verdicts = Counter(_column(seeds, "verdict"))
    return {
        **seeds[0].folder.cell.labels,
        "Seeds": f"{sum(seed.folder.finished for seed in seeds)} of {len(seeds)}",
        "Accuracy (%)": f"{accuracy.mean():.1f}{spread}" if len(accuracy) else "",
        **{
            h: f"{np.median(v):.2f}" if (v := _column(seeds, k)) else "" for h, k in medians.items()
        },
        "Verdict": ", ".join(v if len(verdicts) == 1 else f"{n} {v}" for v, n in verdicts.items()),
    }


def _charts(groups: Groups) -> dict[str, str]:
    """Marks carry the numbers of the table's rows."""
    charts: dict[str, str] = {}
    numbered = dict(enumerate(groups.values(), 1))
    trained = {n: seeds for n, seeds in numbered.items() if _column(seeds, "accuracy")}
    audited = {n: seeds for n, seeds in numbered.items() if _column(seeds, "ssim")}
    if trained:
        with chart(charts, "Test accuracy, mean over seeds", "round") as axes:
            for number, seeds in trained.items():
                _curve(axes, number, seeds)
            axes.legend(
                loc="upper left",
                bbox_to_anchor=(1, 1),
                frameon=False,
                fontsize=7,
                ncols=1 + len(trained) // 15,
            )
    if audited:
        with chart(charts, "Best SSIM of each update", "row of the table") as axes:
            for shift, aware, label in ((-0.12, False, "mask-blind"), (0.12, True, "mask-aware")):
                dots = [
                    (n + shift, s)
                    for n, seeds in audited.items()
                    for f in seeds
                    for s in f.best_ssims(aware)
                ]
                axes.plot(*np.reshape(dots, (-1, 2)).T, ".", label=label)
            axes.set_xticks(list(audited)[:: 1 + len(audited) // 15])
            axes.set_ylim(0, 1.03)
            axes.legend(frameon=False, fontsize=8)
    if both := sorted(trained.keys() & audited.keys()):
        with chart(charts, "Accuracy against leakage", "SSIM of the strongest attack") as axes:
            for number in both:
                seeds = trained[number]
                x, y = (
                    float(np.median(_column(seeds, "ssim"))),
                    float(np.mean(_column(seeds, "accuracy"))),
                )
                axes.plot(x, y, "o", color="C0")
                axes.annotate(str(number), (x, y), xytext=(4, 3), textcoords="offset points")
            axes.set_xlim(0, 1.05)
    return charts


def _curve(axes: Axes, number: int, seeds: list[Outcome]) -> None:
    by_round = defaultdict(list)
    for seed in seeds:
        for server_round, accuracy in zip(*series(seed.metrics, "accuracy"), strict=True):
            by_round[server_round].append(accuracy)
    means = [np.mean(values) for values in by_round.values()]
    style = ("-", "--", ":")[(number - 1) // 10 % 3]
    axes.plot(list(by_round), means, style, marker=".", label=str(number))
