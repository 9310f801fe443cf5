"""The figures of one part of a study."""

from collections import defaultdict
from collections.abc import Iterator
from textwrap import shorten

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from flrsp.experiments.pages.page import blank_chart, blank_panels
from flrsp.experiments.run.report import series
from flrsp.experiments.study.summary import Line

MOST_NAMED = 24
"""Lines of a table that one figure can tell apart. Of more, the first are drawn."""
LONGEST_NAME = 44
MARKERS = "os^"
INCHES_A_NAME = 0.19
WIDEST_LINEAR = 30
"""Of the largest upload over the smallest. Beyond it, a linear axis hides the small ones."""
ALGORITHMS = {"fedsgd": "FedSGD", "fedavg": "FedAvg"}
ACCURACY, UPLOAD = "test accuracy (%)", "one upload (MB)"


def charts_of(lines: list[Line]) -> Iterator[tuple[str, Figure]]:
    """Each with a name for its files."""
    by_algorithm = defaultdict(list)  # a round of FedSGD is one step, and one of FedAvg many
    for line in lines:
        by_algorithm[line.seeds[0].folder.cell.settings.algorithm].append(line)
    for algorithm, own in by_algorithm.items():
        for kind, figure in _of_accuracy(own):
            if len(by_algorithm) == 1:
                yield kind, figure
            else:
                title = f"{ALGORITHMS[algorithm]}. {figure.axes[0].get_title('left')}"
                figure.axes[0].set_title(title, loc="left", fontsize=10)
                yield f"{kind}-{algorithm}", figure
    if audited := [line for line in lines if line.column("ssim")][:MOST_NAMED]:
        yield "leakage", _leakage(audited)


def _of_accuracy(lines: list[Line]) -> Iterator[tuple[str, Figure]]:
    trained = [line for line in lines if line.column("accuracy")][:MOST_NAMED]
    if any(len(series(seed.metrics, "accuracy")[0]) > 1 for line in trained for seed in line.seeds):
        yield "accuracy", _curves(trained)
    elif trained:
        yield "accuracy", _last_accuracies(trained)
    if both := [line for line in trained if line.column("ssim") or _is_sealed(line)]:
        yield "trade-off", _trade_off(both)
    elif len({line.figures["bytes_an_upload"] for line in trained}) > 1:
        figure, axes = blank_chart("Accuracy against upload size", UPLOAD)
        _accuracy_against_upload(axes, trained)
        axes.set(ylabel=ACCURACY)
        yield "upload", _with_names(figure, axes, trained)


def _curves(lines: list[Line]) -> Figure:
    figure, axes = blank_chart("Mean and range of the seeds", "round")
    axes.set(ylabel=ACCURACY)
    for number, line in enumerate(lines):
        by_round = defaultdict(list)
        for seed in line.seeds:
            for server_round, accuracy in zip(*series(seed.metrics, "accuracy"), strict=True):
                by_round[server_round].append(100 * accuracy)
        rounds = sorted(by_round)
        low, middle, high = ([f(by_round[r]) for r in rounds] for f in (min, np.mean, max))
        axes.fill_between(rounds, low, high, color=f"C{number}", alpha=0.15, linewidth=0)
        axes.plot(rounds, middle, color=f"C{number}", marker=_marker(number), markersize=3)
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return _with_names(figure, axes, lines)


def _last_accuracies(lines: list[Line]) -> Figure:
    """For runs that were scored only once, and so have no curve."""
    figure, axes = blank_chart("Mean and range of the seeds", "")
    _accuracy_against(axes, lines, list(range(len(lines))))
    axes.set(ylabel=ACCURACY, xticks=[], xlim=(-0.5, len(lines) - 0.5))
    return _with_names(figure, axes, lines)


def _leakage(lines: list[Line]) -> Figure:
    figure, axes = blank_chart("Best SSIM of each update", "")
    for shift, aware, label in ((-0.15, False, "mask-blind"), (0.15, True, "mask-aware")):
        dots = [
            (ssim, number + shift)
            for number, line in enumerate(lines)
            for seed in line.seeds
            for ssim in seed.best_ssims(aware)
        ]
        axes.plot(*np.reshape(dots, (-1, 2)).T, ".", label=label)
    axes.set_yticks(range(len(lines)), list(map(_name, lines)), fontsize=8, parse_math=False)
    axes.set(xlim=(min(0, axes.get_xlim()[0]), 1.03), ylim=(len(lines) - 0.5, -0.5))
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=8)
    figure.set_figheight(1.4 + 1.5 * INCHES_A_NAME * len(lines))
    return figure


def _trade_off(lines: list[Line]) -> Figure:
    """A sealed update has nothing to attack, and stands at 0."""
    figure, (leakage, upload) = blank_panels(
        "Accuracy against leakage and upload size",
        ["SSIM of the strongest attack\n(filled: a picture was recognised)", UPLOAD],
    )
    _accuracy_against(leakage, lines, [line.figures["ssim"] or 0 for line in lines])
    _accuracy_against_upload(upload, lines)
    leakage.set(ylabel=ACCURACY, xlim=(min(-0.05, leakage.get_xlim()[0]), 1.05))
    return _with_names(figure, leakage, lines)


def _accuracy_against(axes: Axes, lines: list[Line], places: list[float]) -> None:
    for number, (line, x) in enumerate(zip(lines, places, strict=True)):
        accuracies, colour = 100 * np.array(line.column("accuracy")), f"C{number}"
        hollow = line.figures["verdict"] and not line.figures["pictures_recognised"]
        fill = "none" if hollow else "full"
        axes.plot(x, accuracies.mean(), _marker(number), color=colour, fillstyle=fill)
        axes.vlines(x, accuracies.min(), accuracies.max(), colour, linewidth=1)


def _accuracy_against_upload(axes: Axes, lines: list[Line]) -> None:
    megabytes = [line.figures["bytes_an_upload"] / 1e6 for line in lines]
    _accuracy_against(axes, lines, megabytes)
    if max(megabytes) > WIDEST_LINEAR * min(megabytes):
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")


def _is_sealed(line: Line) -> bool:
    return any(seed.findings and seed.findings.sealed for seed in line.seeds)


def _marker(number: int) -> str:
    return MARKERS[number // 10]  # there are ten colours


def _name(line: Line) -> str:
    return shorten(line.name, LONGEST_NAME, placeholder="...", break_long_words=True)


def _with_names(figure: Figure, axes: Axes, lines: list[Line]) -> Figure:
    """Below the axes, so that the figure keeps its width on a phone."""
    names = list(map(_name, lines))
    columns = 2 if max(map(len, names)) <= LONGEST_NAME // 2 else 1
    legend = figure.legend(
        axes.get_lines(),
        names,
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        fontsize=8,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.set_figheight(figure.get_figheight() + INCHES_A_NAME * len(names) / columns)
    return figure
