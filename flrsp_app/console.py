"""What the command line shows while it works."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from flrsp.errors import printable
from flrsp.storage.run_folder import Row

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
_errors = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def say(text: str) -> None:
    console.print(printable(text))


def complain(text: str) -> None:
    _errors.print(printable(text))


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int, str], None]]:
    """Yield a function of (done, total, text). Without a terminal it prints each new text."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
    )
    with Progress(
        *columns, console=console, speed_estimate_period=1e9, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(label, total=None)

        def show(done: int, total: int, text: str) -> None:
            if text and printable(text) != bar.tasks[0].description and not console.is_terminal:
                say(f"[{done}/{total}] {text}")
            bar.update(task, completed=done, total=total, description=printable(text) or None)

        yield show


def waiting_notes() -> Callable[[dict[str, str]], None]:
    """A function that says whom the server waits for, each time that this changes."""
    told: dict[str, str] = {}

    def on_waiting(causes: dict[str, str]) -> None:
        for site, cause in causes.items():
            if told.get(site) != cause:
                say(f"Waiting for {site}: {cause}")
        told.clear()
        told.update(causes)

    return on_waiting


@contextmanager
def round_progress(rounds: int) -> Iterator[Callable[[Row], None]]:
    with progress_bar("Starting Flower") as show:

        def on_round(row: Row) -> None:
            for client, cause in row.get("left_out", {}).items():
                say(f"Round {row['round']} left out client {client}: {cause}")
            for site, cause in row.get("without_model", {}).items():
                say(f"{site} did not get the final model: {cause}")
            if row.get("lost"):
                say(f"Round {row['round']} was lost. Its DP budget is spent, so it is skipped.")
            show(row["round"], rounds, _scores(row))

        yield on_round


def _scores(row: Row) -> str:
    parts = [f"accuracy {row['accuracy']:.1%}"] if "accuracy" in row else []
    if "validation_accuracy" in row:
        parts.append(f"validation {row['validation_accuracy']:.1%}")
    parts += [f"{site} {own['accuracy']:.1%}" for site, own in row.get("sites", {}).items()]
    if "epsilon" in row:
        parts.append(f"epsilon {row['epsilon']:.2f}")
    return f"Round {row['round']}: {', '.join(parts)}" if parts else ""
