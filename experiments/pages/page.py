"""The page frame, charts and pictures that all reports share."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from flrsp.storage.files import write_text

FRAME = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{{ title }}</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff;
  max-width: 64rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.6rem; margin-bottom: .5rem } h2 { font-size: 1.2rem; margin-top: 2.2rem }
h3 { font-size: 1rem; margin-bottom: .2rem }
.lead { font-size: 1.15rem; padding: .8rem 1rem; background: #eef3f9;
  border-left: 5px solid #2b6cb0 }
.leaks { background: #fdeeee; border-color: #c53030 }
.inconclusive { background: #fff8e6; border-color: #b7791f }
.note, figcaption { color: #566170; font-size: .88rem }
.charts { display: grid; gap: 1rem; margin: 1rem 0;
  grid-template-columns: repeat(auto-fit, minmax(17rem, 1fr)) }
.charts img { width: 100%; max-width: 40rem }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .3rem .9rem .3rem 0; border-bottom: 1px solid #e2e6ec }
.pictures { display: flex; flex-wrap: wrap; gap: 1rem 2rem }
.pictures > div { display: flex; gap: .4rem }
figure { margin: 0; width: 6.2rem } figure img { width: 100%; image-rendering: pixelated }
figcaption { line-height: 1.25; font-size: .78rem }
</style></head><body>
<h1>{{ title }}</h1>
{% macro facts(values) %}<div class="scroll"><table>{% for key, value in values.items() %}
<tr><th>{{ key }}</th><td>{{ value|join(", ") if value is sequence and value is not string
  else value }}</td></tr>{% endfor %}</table></div>{% endmacro %}
{% macro gallery(charts) %}<div class="charts">{% for name, source in charts.items() %}
<img alt="{{ name }}" src="{{ source }}">{% endfor %}</div>{% endmacro %}
BODY
</body></html>
"""


def write_page(path: Path, title: str, body: str, values: dict[str, Any]) -> None:
    """Render a Jinja body into the frame. Every value is escaped."""
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    template = environment.from_string(FRAME.replace("BODY", body))
    write_text(path, template.render(title=title, **values))


def _data_uri(kind: str, file: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


@contextmanager
def chart(charts: dict[str, str], title: str, x_label: str) -> Iterator[Axes]:
    """Axes to draw on, which end up in `charts` as an image's source."""
    figure, file = Figure(figsize=(4.4, 3.1), layout="constrained"), io.BytesIO()
    axes = figure.subplots()
    yield axes
    axes.set_title(title, loc="left", fontsize=11, parse_math=False)
    axes.set_xlabel(x_label)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, format="svg")
    charts[title] = _data_uri("svg+xml", file)


def as_image(pixels: np.ndarray) -> Image.Image:
    """From [0, 1] pixels of shape (channels, height, width)."""
    levels = (pixels.clip(0, 1) * 255).round().astype(np.uint8)
    return Image.fromarray(levels.transpose(1, 2, 0).squeeze())


def picture(pixels: np.ndarray) -> str:
    file = io.BytesIO()
    as_image(pixels).save(file, "png")
    return _data_uri("png", file)
