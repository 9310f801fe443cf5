"""Decoding an image file into the picture that a viewer shows."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageCms, ImageOps

from flrsp.data.source import Example
from flrsp.errors import BadInputError


@contextmanager
def _opened(example: Example) -> Iterator[Image.Image]:
    file = io.BytesIO(example.image) if isinstance(example.image, bytes) else example.image
    try:
        with Image.open(file) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise BadInputError(f"Cannot read the image {example.name}: {error}") from error


def short_side(example: Example) -> int:
    with _opened(example) as image:
        return min(image.size)


def decode(example: Example, side: int) -> np.ndarray:
    """The central square as uint8 RGB of shape (3, side, side)."""
    with _opened(example) as image:
        image.draft(None, (2 * side, 2 * side))  # a large JPEG decodes faster at a smaller scale
        ImageOps.exif_transpose(image, in_place=True)
        picture = _as_rgb(image)
        if picture.size != (side, side):
            picture = ImageOps.fit(picture, (side, side), Image.Resampling.BICUBIC)
        return np.asarray(picture).transpose(2, 0, 1)


def _as_rgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these at 255
        full_scale = 1 if image.mode == "F" else 65535
        levels = np.asarray(image) * (255 / full_scale)
        image = Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    if profile and image.mode in ("RGB", "CMYK"):
        try:
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")  # type: ignore[assignment]
        except ImageCms.PyCMSError:
            pass  # viewers ignore a profile that does not fit the image
    return image if image.mode == "RGB" else image.convert("RGB")
