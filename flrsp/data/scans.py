"""Images that are measurements: DICOM, scientific TIFF and plain arrays."""

from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from flrsp.config.reading import Reading

MAX_PIXELS = 300_000_000
"""Above the 200 million that phones take. Such a picture needs about 1 GB while it is decoded."""


@dataclass(frozen=True)
class Scan:
    values: np.ndarray
    """Of shape (height, width), or with three bands last."""
    window: tuple[float, float] | None = None
    """What the file itself says that black and white are."""
    inverted: bool = False

    @property
    def is_deep(self) -> bool:
        return self.values.dtype not in (np.uint8, bool)

    def levels(self, pixel_range: tuple[float, ...] | None) -> np.ndarray:
        """From 0 to 255. Deep values need a `pixel_range` or a window, and NaN becomes black."""
        own = (0, 1) if self.values.dtype == bool else (0, 255)
        low, high = (pixel_range if self.is_deep else None) or self.window or own
        levels = np.nan_to_num((self.values - float(low)) * (255 / (high - low)))
        levels = levels.round().clip(0, 255).astype(np.uint8)
        return 255 - levels if self.inverted else levels


def require_size(pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise ValueError(f"it has {pixels:,} pixels, above the limit of {MAX_PIXELS:,}")


def of_array(values: np.ndarray, reading: Reading, inverted: bool = False) -> Scan:
    """Bands come last."""
    if values.dtype.kind not in "buif" or values.ndim not in (2, 3):
        raise ValueError(f"it holds {values.dtype} values of shape {values.shape}")
    values = np.atleast_3d(values)
    count = values.shape[2]
    if reading.bands and count > 1:
        if max(reading.bands) > count:
            raise ValueError(f"it has only {count} bands")
        values = values[..., [band - 1 for band in reading.bands]]
    elif count not in (1, 3):
        raise ValueError(f"it has {count} bands; choose one or three, such as bands=3,2,1")
    return Scan(values[..., 0] if values.shape[2] == 1 else values, inverted=inverted)


def _page(count: int, reading: Reading) -> int:
    if count > 1 and not reading.page:
        raise ValueError(f"it has {count} pages; choose one, such as page={count // 2 + 1}")
    if count > 1 and reading.page and reading.page > count:
        raise ValueError(f"it has only {count} pages")
    return reading.page - 1 if reading.page and count > 1 else 0


def of_tiff(file: IO[bytes], reading: Reading) -> Scan | None:
    """None for an ordinary picture, whose colours and rotation Pillow knows better."""
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        first = tiff.pages.first
        pages: list[Any] = [page for page in tiff.pages if page.shape == first.shape]
        require_size(first.imagewidth * first.imagelength)
        has_alpha = any(first.extrasamples)
        is_grey = first.photometric in (0, 1)  # white or black is zero
        is_picture = first.samplesperpixel == 1 + has_alpha or not is_grey
        is_shallow = first.bitspersample <= 8 and first.dtype != np.int8
        if len(pages) == 1 and is_picture and is_shallow and not reading.bands:
            return None
        if reading.bands and not reading.page and first.samplesperpixel == 1:
            values = np.stack([page.asarray() for page in pages], 2)  # a page for each band
        else:
            values = pages[_page(len(pages), reading)].asarray()
            values = np.moveaxis(values, 0, 2) if first.axes == "SYX" else values
        if has_alpha and not reading.bands:
            values = values[..., :-1]
        return of_array(values, reading, inverted=first.photometric == 0)


def of_dicom(file: IO[bytes], reading: Reading) -> Scan:
    """In the units that the scanner states, with the window that a viewer would open it in."""
    import pydicom
    from pydicom import pixels

    data = pydicom.dcmread(file, force=True)
    if "PixelData" not in data and "FloatPixelData" not in data:
        raise ValueError("it is DICOM without a picture, or no DICOM at all")
    require_size(data.Rows * data.Columns)
    values = pixels.pixel_array(data, index=_page(int(data.get("NumberOfFrames") or 1), reading))
    if data.PhotometricInterpretation == "PALETTE COLOR":
        colours = pixels.apply_color_lut(values, data)[..., :3]
        return Scan(colours if colours.dtype == np.uint8 else (colours >> 8).astype(np.uint8))
    if values.ndim == 3:
        return of_array(values, reading)
    if (data.get("RescaleSlope", 1), data.get("RescaleIntercept", 0)) != (1, 0) or (
        "ModalityLUTSequence" in data
    ):
        values = pixels.apply_modality_lut(values, data)
    window = None
    if data.get("WindowWidth") and data.get("WindowCenter") is not None:
        centre, width = (float(np.ravel(data.get(f"Window{x}"))[0]) for x in ("Center", "Width"))
        window = centre - width / 2, centre + width / 2
    return Scan(values, window, inverted=data.PhotometricInterpretation == "MONOCHROME1")
