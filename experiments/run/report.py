"""The report of one run."""

from collections import Counter
from pathlib import Path

import numpy as np
from matplotlib.ticker import MaxNLocator

from flrsp.experiments.pages.page import chart, write_page
from flrsp.storage.run_folder import Row, RunFolder

TEMPLATE = Path(__file__).with_suffix(".html")
LOSSES = {"loss": "test", "train_loss": "training"}


def write_run_report(run: RunFolder) -> None:
    rows, facts = run.metrics()[0], run.facts()
    sent = np.cumsum([row["upload_bytes"] for row in rows])
    dense = np.cumsum([4 * facts.shared_values * row["clients"] for row in rows])
    charts: dict[str, str] = {}
    rounds = [row["round"] for row in rows]
    curves = {
        "Test accuracy": {"test": series(rows, "accuracy")},
        "Loss": {label: series(rows, key) for key, label in LOSSES.items()},
        "Uploaded so far (MB)": {"FLRSP": (rounds, sent / 1e6), "dense": (rounds, dense / 1e6)},
    }
    if "epsilon" in rows[-1]:
        curves["Epsilon spent"] = {"epsilon": series(rows, "epsilon")}
    for title, lines in curves.items():
        lines = {label: line for label, line in lines.items() if len(line[0])}
        if not lines:
            continue
        with chart(charts, title, "round") as axes:
            for label, (x, y) in lines.items():
                axes.plot(x, y, label=label, marker="." if len(x) < 40 else "")
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            if len(lines) > 1:
                axes.legend(frameon=False)
    causes = Counter(pair for row in rows for pair in row.get("left_out", {}).items())
    held_out = " (a seeded held-out split: the data has no test set)" if facts.held_out else ""
    values = {
        "settings": run.settings().values(),
        "last": rows[-1],
        "sent": sent[-1],
        "dense": dense[-1],
        "charts": charts,
        "sites": {
            site: f"{own['accuracy']:.1%} of {own['num-examples']:,.0f} test images"
            for site, own in rows[-1].get("sites", {}).items()
        },
        "left_out": {f"Client {c}: {why}": f"{n} round(s)" for (c, why), n in causes.items()},
        "data": {
            "Classes": facts.classes,
            "Images at each client": facts.client_images or "kept at the sites",
            "Test images": f"{facts.test_images or 'kept at the sites'}{held_out}",
        },
    }
    write_page(run.report, f"FLRSP run: {run.path.name}", TEMPLATE, values)


def series(rows: list[Row], key: str) -> tuple[list[int], np.ndarray]:
    having = [row for row in rows if key in row]
    return [row["round"] for row in having], np.array([row[key] for row in having])
