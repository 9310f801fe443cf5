"""`flrsp data`, `predict` and `export`: before a run, and after it."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flrsp.config.files import anchored, read_words
from flrsp.config.settings import Settings
from flrsp.errors import BadInputError, FlrspError
from flrsp.memory import importing_quickly
from flrsp.model.names import usual_side
from flrsp.plugins import anchor_plugin
from flrsp.storage.files import cache_folder, require_unused, writing
from flrsp.storage.sheets import write_sheet
from flrsp_app.commands.arguments import Out, Words
from flrsp_app.console import complain, console, progress_bar, say

if TYPE_CHECKING:
    from flrsp.experiments.run.trained import Trained

Finished = Annotated[
    Path, typer.Argument(metavar="RUN", help="A run's folder, or a model that FLRSP wrote.")
]
Best = Annotated[bool, typer.Option("--best", help="Take the best model, not the last.")]
OwnModel = Annotated[str | None, typer.Option(help="Your own model's code, as file.py:name.")]
NAMED_PROBLEMS = 10


class Format(StrEnum):
    TIMM = "timm"
    ONNX = "onnx"


def data(
    dataset: Annotated[str, typer.Argument(help="A folder, a file or a name, as for dataset=.")],
    words: Words = None,
    out: Annotated[Path | None, typer.Option(help="A new folder for the results.")] = None,
) -> None:
    """Show what would be trained on, and what would be left out."""
    named = anchored({"dataset": dataset.removeprefix("dataset=")}, Path.cwd())
    settings = Settings.parse(read_words(words or []) | named)
    if settings.on_sites:
        raise BadInputError("Only a site can look at its images. Run this there, on its folder.")
    side = settings.image_size or usual_side(settings.model)
    if out:
        require_unused(out)
    with console.status("Reading the images"):
        from flrsp.data.contact_sheet import write_contact_sheet
        from flrsp.data.dataset import load
        from flrsp.data.summary import findings, long_form, require_trainable

        found = load(settings, side)
    say("\n".join(long_form(found)))
    sheet = (out or cache_folder()) / "contact-sheet.png"
    with writing(sheet):
        sheet.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_contact_sheet(found, sheet)
    say(f"\nWhat the model will see: {sheet.resolve()}")
    if rows := [{"finding": what, "file": file} for what, own in findings(found) for file in own]:
        write_sheet(sheet.with_name("findings.csv"), rows)
        say(f"All findings: {sheet.resolve().with_name('findings.csv')}")
    require_trainable(found)


def predict(
    run: Finished,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH ...", help="Images or folders.")],
    out: Annotated[Path, typer.Option(help="A new CSV file: path, class, confidence.")],
    best: Best = False,
    model: OwnModel = None,
    pixel_range: Annotated[
        str, typer.Option(help="For deep images, if the model records no range.")
    ] = "",
) -> None:
    """Classify images, prepared as the run prepared its own."""
    if out.exists():
        raise BadInputError(f"{out} exists. Choose another file.")
    typed = Settings.parse({"pixel-range": pixel_range}).pixel_range
    with importing_quickly():
        from flrsp.experiments.run import predicting
        from flrsp.tensors import pick_device

    files, trained = predicting.files_among(paths), _open(run, best, model)
    if typed:
        reading = trained.spec.reading.model_copy(update={"pixel_range": typed})
        trained = replace(trained, spec=trained.spec.read_as(reading))
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
    rows, problems = [], []
    with progress_bar("Predicting") as show:
        for path, name, confidence, problem in predicting.predict(
            trained, files, pick_device("auto")
        ):
            rounded = confidence and round(confidence, 4)
            rows.append({"path": str(path), "class": name, "confidence": rounded})
            problems += [problem] if problem else []
            show(len(rows), len(files), "")
    write_sheet(out, rows)
    say(f"Classified {len(rows) - len(problems):,} images: {out.resolve()}")
    if problems:
        complain("\n".join(problems[:NAMED_PROBLEMS]))
        raise FlrspError(f"{len(problems):,} file(s) could not be read, and have no class.")


def export(
    run: Finished,
    out: Out,
    kind: Annotated[Format, typer.Option("--format", help="What will load it.")] = Format.TIMM,
    best: Best = False,
    model: OwnModel = None,
) -> None:
    """Write the model with its preprocessing and class names, for timm or for ONNX Runtime."""
    require_unused(out)
    with importing_quickly():
        from flrsp.experiments.run.exporting import export_onnx, export_timm

    trained = _open(run, best, model)
    if kind == Format.TIMM:
        export_timm(trained, out)
        say(f"Load it with: timm.create_model({f'local-dir:{out.resolve()}'!r}, pretrained=True)")
    else:
        export_onnx(trained, out)
        say(f"Model: {out.resolve() / 'model.onnx'}. It takes square RGB images from 0 to 1.")
    for key, value in trained.spec.reading.model_dump(exclude_none=True).items():
        say(f"Your program must read its files as the run did, with {key} {value}.")


def _open(run: Path, best: bool, model: str | None) -> "Trained":
    from flrsp.experiments.run.trained import open_trained

    return open_trained(run.expanduser(), best, [anchor_plugin(model, Path.cwd())] if model else [])
