"""Decoding an image file into the picture that a viewer shows."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from flrsp.config.reading import Reading
from flrsp.data import scans
from flrsp.data.files import DICOM_PREAMBLE
from flrsp.data.scans import Scan
from flrsp.data.source import Example
from flrsp.errors import BadInputError

register_heif_opener()
Image.MAX_IMAGE_PIXELS = None  # Pillow's limit refuses a phone's photographs; `scans` has ours
TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PNG_MARK, PNG_DEPTH_AND_KIND = b"\x89PNG", slice(24, 26)
DEEP_COLOUR_PNG = (b"\x10\x02", b"\x10\x06")
"""16 bits a value, in RGB or RGBA. Pillow keeps only the upper eight."""


class UnreadableError(BadInputError):
    def __init__(self, name: str, cause: str):
        super().__init__(f"Cannot read the image {name}: {cause}")
        self.cause = cause


class NeedsRangeError(BadInputError):
    def __init__(self, name: str):
        super().__init__(
            f"{name} has more than 8 bits a value, so it needs the pixel-range of the values that "
            "are black and white, such as 0,4095. `flrsp data FOLDER` measures it."
        )


@contextmanager
def opened(example: Example, reading: Reading) -> Iterator[Image.Image | Scan]:
    """An ordinary picture is not decoded until it is used."""
    image = example.image
    try:
        if isinstance(image, np.ndarray):
            yield scans.of_array(image, reading)
        else:
            with image.open("rb") if isinstance(image, Path) else io.BytesIO(image) as file:
                yield _content(file, example.name, reading)
    except (BadInputError, MemoryError):
        raise
    except UnidentifiedImageError as error:
        raise UnreadableError(example.name, "it is empty, or in no known format") from error
    except Exception as error:  # each library has its own ways to fail on a damaged file
        raise UnreadableError(example.name, " ".join(str(error).split())) from error


def _content(file: IO[bytes], name: str, reading: Reading) -> Image.Image | Scan:
    start = file.read(DICOM_PREAMBLE + 4)
    file.seek(0)
    if start[DICOM_PREAMBLE:] == b"DICM" or name.lower().endswith(".dcm"):
        return scans.of_dicom(file, reading)
    if start.startswith(TIFF_MARKS) and (scan := scans.of_tiff(file, reading)):
        return scan
    file.seek(0)
    image = Image.open(file)
    scans.require_size(image.width * image.height)
    if start.startswith(PNG_MARK) and start[PNG_DEPTH_AND_KIND] in DEEP_COLOUR_PNG:
        from imagecodecs import png_decode

        file.seek(0)
        return scans.of_array(png_decode(file.read())[..., :3], reading)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these at 255
        return Scan(np.asarray(ImageOps.exif_transpose(image)))
    return image


def short_side(example: Example, reading: Reading) -> int:
    with opened(example, reading) as content:
        return min(content.values.shape[:2] if isinstance(content, Scan) else content.size)


def decode(example: Example, side: int, reading: Reading) -> np.ndarray:
    """The central square as uint8 RGB of shape (3, side, side)."""
    with opened(example, reading) as content:
        if isinstance(content, Scan):
            if content.is_deep and not (reading.pixel_range or content.window):
                raise NeedsRangeError(example.name)
            content = Image.fromarray(content.levels(reading.pixel_range))
        content.draft(None, (2 * side, 2 * side))  # a large JPEG decodes faster at a smaller scale
        ImageOps.exif_transpose(content, in_place=True)
        picture = _as_rgb(content)
        if picture.size != (side, side):
            picture = ImageOps.fit(picture, (side, side), Image.Resampling.BICUBIC)
        return np.asarray(picture).transpose(2, 0, 1)


def _as_rgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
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
