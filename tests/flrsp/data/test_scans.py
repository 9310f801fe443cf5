"""Deep images, DICOM, HEIC and TIFF stacks."""

import numpy as np
import pytest
import tifffile
from imagecodecs import png_encode
from PIL import Image
from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

from flrsp.clients.site.images import holdings_at
from flrsp.config.site import Site
from flrsp.errors import BadInputError, RefusalError
from flrsp.experiments.run.preparation import prepare
from tests.support.datasets import CLASSES, open_dataset, picture, sizes, stripes
from tests.support.federations import tiny


def write(root, suffix, save):
    for kind, name in enumerate(CLASSES):
        (root / name).mkdir(parents=True)
        for number in range(5):
            save(root / name / f"{number}{suffix}", stripes(kind, number))


def dicom(file, values, kind="MONOCHROME2", **tags):
    data = Dataset()
    data.SOPClassUID = SecondaryCaptureImageStorage
    data.set_pixel_data(values.astype(np.uint16), kind, 12)
    data.update(tags)
    data.save_as(file, enforce_file_format=True)


def twelve_bits(values):
    return (4095 * values).astype(np.uint16)


DEEP = {
    "twelve bits": (".tif", lambda f, x: tifffile.imwrite(f, twelve_bits(x), compression="lzw")),
    "floats to 255": (".tif", lambda f, x: tifffile.imwrite(f, np.float32(255 * x))),
    "signed": (".tif", lambda f, x: tifffile.imwrite(f, np.int16(2000 * x - 1000))),
    "colour tiff": (".tif", lambda f, x: tifffile.imwrite(f, twelve_bits(np.dstack([x] * 3)))),
    "grey png": (".png", lambda f, x: Image.fromarray(twelve_bits(x)).save(f)),
    "colour png": (".png", lambda f, x: f.write_bytes(png_encode(twelve_bits(np.dstack([x] * 3))))),
    "dicom": (".dcm", lambda f, x: dicom(f, 4095 * x)),
    "dicom with no suffix": ("", lambda f, x: dicom(f, 4095 * x)),
    "inverted dicom": (".dcm", lambda f, x: dicom(f, 4095 * (1 - x), "MONOCHROME1")),
}


@pytest.mark.parametrize("name", DEEP)
def test_deep_images_fill_the_range(tmp_path, name):
    write(tmp_path, *DEEP[name])
    dataset = open_dataset(tmp_path)
    assert sizes(dataset) == (8, 0, 2)
    assert np.abs(dataset.images[0, 0] - 255 * (stripes(0) - 0.1) / 0.8).max() < 4


def test_one_range_keeps_a_dark_image_dark_and_survives_a_hot_pixel(tmp_path):
    write(tmp_path, *DEEP["twelve bits"])
    tifffile.imwrite(tmp_path / "cat/0.tif", twelve_bits(stripes(0) / 4))
    hot = twelve_bits(stripes(0, side=32))
    hot[0, 0] = 65535
    tifffile.imwrite(tmp_path / "cat/1.tif", hot)
    dataset = open_dataset(tmp_path)
    assert dataset.images[2].max() > 120 > 40 > dataset.images[0].max()
    fixed = open_dataset(tmp_path, side=16, pixel_range="0,4095")
    assert np.abs(fixed.images[2, 0] - 255 * stripes(0, 2)).max() <= 1


def test_a_dicom_window_applies_after_the_rescaling(tmp_path):
    tags = {
        "RescaleSlope": 2,
        "RescaleIntercept": -1000,
        "WindowCenter": [0, 9],
        "WindowWidth": 400,
    }
    write(tmp_path, ".dcm", lambda file, x: dicom(file, 400 + 200 * x, **tags))
    assert np.abs(open_dataset(tmp_path).images[0, 0] - 255 * stripes(0)).max() <= 2


def test_heic_is_read(tmp_path):
    write(tmp_path, ".HEIC", lambda f, x: Image.fromarray(np.uint8(255 * x)).save(f, quality=95))
    assert np.abs(open_dataset(tmp_path).images[0, 0] - 255 * stripes(0)).mean() < 4


@pytest.mark.parametrize(
    ("axis", "options", "cause", "settles"),
    [
        (0, {}, "has 9 pages.*page=5", {"page": 3}),
        (0, {}, "has 9 pages", {"bands": 3}),
        (2, {"planarconfig": "contig"}, "has 9 bands.*bands=", {"bands": "3,3,3"}),
        (0, {"planarconfig": "separate"}, "has 9 bands", {"bands": 3}),
    ],
)
def test_a_stack_is_refused_until_a_page_or_bands_are_chosen(
    tmp_path, axis, options, cause, settles
):
    def save(file, values):
        stack = np.stack([np.uint8(255 * values * (n == 2)) for n in range(9)], axis)
        tifffile.imwrite(file, stack, photometric="minisblack", **options)

    write(tmp_path, ".tif", save)
    with pytest.raises(BadInputError, match=cause):
        open_dataset(tmp_path)
    assert sizes(open_dataset(tmp_path, **settles)) == (8, 0, 2)


def test_a_phones_200_megapixels_are_read(tmp_path):
    write(tmp_path, ".png", lambda f, x: Image.fromarray(np.uint8(255 * x)).save(f))
    picture(0).resize((16320, 12240), 0).save(tmp_path / "cat/big.jpg")
    assert sum(sizes(open_dataset(tmp_path))) == 11


def test_a_run_records_its_range_and_sites_and_dp_need_to_be_given_one(tmp_path):
    write(tmp_path, *DEEP["twelve bits"])
    prepared = prepare(tiny({"dataset": str(tmp_path)}))
    assert prepared.job.model.reading.pixel_range == prepared.settings.pixel_range
    assert prepared.settings.pixel_range == pytest.approx((410, 3685), abs=30)
    with pytest.raises(BadInputError, match="needs the pixel-range"):
        prepare(tiny({"dataset": str(tmp_path), "dp-epsilon": 8}))
    site = Site.parse({"name": "a", "data": str(tmp_path)})
    deployed = tiny({"dataset": "sites", "classes": "Cat,Dog", "image-size": 16})
    with pytest.raises(RefusalError, match="job needs a pixel-range"):
        holdings_at(site, prepare(deployed).job)
    images = holdings_at(site, prepare(deployed.but({"pixel-range": "0,4095"})).job).dataset.images
    assert np.abs(images[0, 0] - 255 * stripes(0)).max() <= 1
