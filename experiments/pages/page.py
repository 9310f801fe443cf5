"""The page frame, charts and pictures that all reports share."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from flrsp.storage.files import replacing, write_text

PRINT_DPI = 250
TRUE_TYPE = 42
"""Matplotlib's default is Type 3 fonts, which many publishers refuse."""


def write_page(path: Path, title: str, template: Path, values: dict[str, Any]) -> None:
    """Render a Jinja template that extends `frame.html`. Every value is escaped."""
    loader = FileSystemLoader([template.parent, Path(__file__).parent])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    write_text(path, environment.get_template(template.name).render(title=title, **values))


def _data_uri(kind: str, file: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def blank_chart(title: str, x_label: str, grid: bool = True) -> tuple[Figure, Axes]:
    figure, (axes,) = blank_panels(title, [x_label], grid)
    return figure, axes


def blank_panels(title: str, x_labels: list[str], grid: bool = True) -> tuple[Figure, list[Axes]]:
    """Side by side, with one vertical scale."""
    figure = Figure(figsize=(2.4 + 2 * len(x_labels), 3.1), layout="constrained")
    panels = list(figure.subplots(ncols=len(x_labels), sharey=True, squeeze=False)[0])
    panels[0].set_title(title, loc="left", fontsize=11, parse_math=False)
    for axes, x_label in zip(panels, x_labels, strict=True):
        axes.set_xlabel(x_label)
        if grid:
            axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


@contextmanager
def chart(charts: dict[str, str], title: str, x_label: str, grid: bool = True) -> Iterator[Axes]:
    """Axes to draw on, which end up in `charts` as an image's source."""
    figure, axes = blank_chart(title, x_label, grid)
    yield axes
    charts[title] = chart_source(figure)


def chart_source(figure: Figure) -> str:
    return _data_uri("svg+xml", _drawn(figure, "svg"))


def save_chart(figure: Figure, path: Path) -> None:
    with replacing(path) as file:
        file.write(_drawn(figure, path.suffix[1:]).getvalue())


def _drawn(figure: Figure, kind: str) -> io.BytesIO:
    file = io.BytesIO()
    with (
        warnings.catch_warnings(action="ignore"),  # about letters that its font lacks
        rc_context({"pdf.fonttype": TRUE_TYPE}),
    ):
        figure.savefig(file, format=kind, dpi=PRINT_DPI if kind == "png" else "figure")
    return file


def as_image(pixels: np.ndarray) -> Image.Image:
    """From [0, 1] pixels of shape (channels, height, width)."""
    levels = (pixels.clip(0, 1) * 255).round().astype(np.uint8)
    return Image.fromarray(levels.transpose(1, 2, 0).squeeze())


def picture(pixels: np.ndarray) -> str:
    file = io.BytesIO()
    as_image(pixels).save(file, "png")
    return _data_uri("png", file)
