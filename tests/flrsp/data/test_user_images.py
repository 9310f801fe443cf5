"""Folders of images as people really have them."""

import unicodedata

import numpy as np
import pytest
from PIL import Image

from flrsp.config.reading import Reading
from flrsp.data.images import decode
from flrsp.data.source import Example
from flrsp.errors import BadInputError
from tests.support.datasets import open_dataset, picture
from tests.support.federations import train

RED, BLUE = (200, 30, 30), (30, 30, 200)


def save(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or Image.new("RGB", (40, 40), RED)).save(path, **options)
    return path


def shown(path):
    reading = Reading(pixel_range=(0, 65535))
    return decode(Example(str(path), path), 16, reading).transpose(1, 2, 0).astype(int)


def palette():
    image = Image.new("P", (20, 20), 1)
    image.putpalette([*BLUE, *RED])
    return image


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("grey.png", Image.new("L", (30, 50), 90), (90, 90, 90)),
        ("palette.gif", palette(), RED),
        ("clear.png", Image.new("RGBA", (8, 8), (0, 0, 0, 0)), (255, 255, 255)),
        ("half.png", Image.new("RGBA", (20, 20), (0, 0, 0, 128)), (127, 127, 127)),
        ("grey-alpha.png", Image.new("LA", (20, 20), (90, 255)), (90, 90, 90)),
        ("print.jpg", Image.new("RGB", (640, 480), RED).convert("CMYK"), RED),
        ("deep.png", Image.fromarray(np.full((20, 20), 90 * 257, np.uint16)), (90, 90, 90)),
        ("deep.tif", Image.fromarray(np.full((20, 20), 90 * 257, ">u2")), (90, 90, 90)),
        ("bits.png", Image.new("1", (20, 20), 1), (255, 255, 255)),
    ],
)
def test_every_mode_gives_the_colour_a_viewer_shows(tmp_path, name, image, colour):
    assert np.abs(shown(save(tmp_path / name, image)) - colour).max() <= 3


def test_exif_rotation_is_applied(tmp_path):
    upright = Image.new("RGB", (64, 64), BLUE)
    upright.paste(RED, (0, 0, 64, 32))
    exif = Image.Exif()
    exif[0x0112] = 6  # a viewer turns it a quarter clockwise
    pixels = shown(save(tmp_path / "phone.jpg", upright.rotate(90), exif=exif))
    assert np.abs(pixels[2] - RED).max() < 8
    assert np.abs(pixels[-3] - BLUE).max() < 8


def test_clutter_is_ignored_and_odd_names_work(tmp_path):
    root = tmp_path / "my phötos"
    decomposed = unicodedata.normalize("NFD", "café crème")
    for name in ("A.JPG", "b c.Png", "2024/d.jpeg"):
        save(root / decomposed / name, Image.new("RGB", (50, 70)))
        save(root / "train" / name, Image.new("RGB", (24, 20)))
    for name in ("._A.JPG", ".DS_Store", "Thumbs.db", ".thumbnails/a.png", "@eaDir/A.JPG/t.jpg"):
        (root / "train" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "train" / name).write_text("not an image")
    save(root / "__MACOSX/train/a.png")
    dataset = open_dataset(root)
    assert dataset.classes == ("café crème", "train")
    assert dataset.images.shape == (6, 3, 32, 32)


def test_without_a_test_split_a_seeded_one_is_held_out_and_the_report_says_so(tmp_path):
    for name in ("<b>x", "=1+1"):
        for number in range(10):
            save(tmp_path / "images" / name / f"{number}.png", picture(0, number, 40))
    one, same, other = (open_dataset(tmp_path / "images", seed=seed) for seed in (1, 1, 2))
    assert one.labels[one.test].tolist() == [0, 0, 1, 1]
    assert one.test.tolist() == same.test.tolist() != other.test.tolist()
    page = train(tmp_path / "run", {"dataset": str(tmp_path / "images")}).report.read_text()
    assert "held-out" in page
    assert "&lt;b&gt;x, =1+1" in page


def test_a_class_missing_from_a_split_keeps_the_others_numbers(tmp_path):
    for name in ("Train/a", "Train/b", "Train/c", "val/c"):
        save(tmp_path / name / "1.png")
    dataset = open_dataset(tmp_path)
    assert dataset.labels[dataset.test].tolist() == [2]


@pytest.mark.parametrize("name", ["cut.jpg", "cut.png"])
def test_a_truncated_image_is_named(tmp_path, name):
    save(tmp_path / "a/good.png")
    file = save(tmp_path / "b" / name, Image.effect_noise((200, 200), 50))
    file.write_bytes(file.read_bytes()[:3000])
    with pytest.raises(BadInputError, match=name):
        open_dataset(tmp_path)


def test_an_image_outside_any_class_is_named(tmp_path):
    save(tmp_path / "a/1.png")
    save(tmp_path / "loose.png")
    with pytest.raises(BadInputError, match=r"loose\.png has no class"):
        open_dataset(tmp_path)


def test_a_changed_image_is_decoded_again(tmp_path):
    file = save(tmp_path / "a/1.png")
    assert open_dataset(tmp_path).images[0, :, 0, 0].tolist() == list(RED)
    save(file, Image.new("RGB", (40, 40), BLUE))
    assert open_dataset(tmp_path).images[0, :, 0, 0].tolist() == list(BLUE)
