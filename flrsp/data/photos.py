"""The embedded dataset: crops of the photographs in scikit-image's wheel, a class for each.

A photograph is cut into tiles, and every crop lies within one tile. Every fifth tile is for
testing, so training and test crops share no pixel.
"""

import io
from collections.abc import Iterator
from importlib.metadata import version

from PIL import Image

from flrsp.data.samples import photograph
from flrsp.data.source import Example, Source
from flrsp.seeds import stream

CLASSES = (
    "astronaut",
    "brick",
    "camera",
    "chelsea",
    "coffee",
    "grass",
    "hubble_deep_field",
    "ihc",
    "motorcycle_left",
    "rocket",
)
TILE, CROP, SIDE = 64, 48, 32
TRAIN_CROPS, TEST_CROPS = 300, 50


def boxes(name: str, test: bool) -> list[tuple[int, int, int, int]]:
    """The crops of one photograph, as (left, top, right, bottom)."""
    width, height = photograph(name).size
    tiles = [
        (column * TILE, row * TILE)
        for row in range(height // TILE)
        for column in range(width // TILE)
        if ((column + 2 * row) % 5 == 0) == test
    ]
    shifts = stream(0, "photos", name, test).integers(
        TILE - CROP + 1, size=(TEST_CROPS if test else TRAIN_CROPS, 2)
    )
    corners = [(tiles[i % len(tiles)] + shift).tolist() for i, shift in enumerate(shifts)]
    return [(left, top, left + CROP, top + CROP) for left, top in corners]


def _examples() -> Iterator[Example]:
    for test in (False, True):
        for name in CLASSES:
            for box in boxes(name, test):
                crop, file = photograph(name).crop(box), io.BytesIO()
                crop.resize((SIDE, SIDE), Image.Resampling.BICUBIC).save(file, "ppm")
                yield Example(
                    f"{name} at {box[:2]}", file.getvalue(), name, "test" if test else "train"
                )


def photos() -> Source:
    return Source(f"photos, scikit-image {version('scikit-image')}", _examples)
