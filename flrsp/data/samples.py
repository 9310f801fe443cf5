"""The photographs that ship inside scikit-image's wheel."""

from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from PIL import Image


@cache
def photograph(name: str) -> Image.Image:
    folder = Path(str(distribution("scikit-image").locate_file("skimage/data")))
    with Image.open(next(folder.glob(f"{name}.*"))) as image:
        return image.convert("RGB")
