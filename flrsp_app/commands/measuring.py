"""`flrsp study` and `bench`."""

from pathlib import Path
from typing import Annotated

import typer

from flrsp.config.files import read_words
from flrsp.errors import FlrspError
from flrsp.experiments.runtime.cluster import require_cluster
from flrsp.experiments.study.grid import read_study
from flrsp.memory import importing_quickly
from flrsp_app.commands.arguments import Ray
from flrsp_app.console import progress_bar, say


def study(
    name: Annotated[str, typer.Argument(metavar="NAME|FILE.toml", help="A preset or a file.")],
    out: Annotated[Path, typer.Option(help="A folder; finished cells in it are skipped.")],
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE ...]", help="Override every cell.")
    ] = None,
    part: Annotated[list[str] | None, typer.Option(help="Only this part; repeatable.")] = None,
    jobs: Annotated[int, typer.Option(min=1, help="Cells to run at once.")] = 1,
    ray: Ray = None,
) -> None:
    """Run a grid of settings and seeds, and write tables, figures and a report."""
    cells = read_study(name, read_words(words or []), part or [])
    if ray:
        require_cluster(ray)
    with importing_quickly():
        from flrsp.experiments.study.runner import run_study

    with progress_bar("Starting") as show:
        failures = run_study(cells, out.expanduser().resolve(), jobs, show, ray)
    say(f"Table:  {out.resolve() / 'summary.csv'}\nReport: {out.resolve() / 'report.html'}")
    if failures:
        raise FlrspError(
            "\n".join([f"{len(failures)} cell(s) failed; run again to retry.", *failures])
        )


def bench(
    cases: Annotated[list[str] | None, typer.Argument(help="Such as fedsgd. Default: all.")] = None,
) -> None:
    """Time FLRSP beside stock Flower, a bare PyTorch loop and `breaching`."""
    from flrsp.experiments.bench.suite import run_benchmarks

    run_benchmarks(cases or [], say)
