"""Small datasets on disk, whose pictures tell their class."""

import numpy as np
from PIL import Image

from flrsp.config.settings import Settings
from flrsp.data.dataset import load

CLASSES = ("cat", "dog")


def open_dataset(name, side=32, **changes):
    changes = {key.replace("_", "-"): value for key, value in changes.items()}
    return load(Settings.parse({"dataset": str(name), **changes}), side)


def stripes(kind, seed=0, side=16):
    """From 0.1 to 0.9: upright for kind 0, and level for kind 1."""
    wave = 0.5 + 0.35 * np.sin(np.arange(side) + seed)
    noise = np.random.default_rng([kind, seed]).uniform(-0.05, 0.05, (side, side))
    return (wave[:, None] if kind else wave) + noise


def picture(kind, seed=0, side=16):
    return Image.fromarray((255 * stripes(kind, seed, side)).astype(np.uint8))


def put(root, pattern, count=5, first=0, side=16):
    """`pattern` may have {name}, {NAME} and {n}. Returns each file with its class."""
    files = []
    for kind, name in enumerate(CLASSES):
        for number in range(first + kind * count, first + (kind + 1) * count):
            file = root / pattern.format(name=name, NAME=name.upper(), n=number)
            file.parent.mkdir(parents=True, exist_ok=True)
            picture(kind, number, side).save(file)
            files.append((file, name))
    return files


def sizes(dataset):
    """Of the splits, once every label has been checked against its picture."""
    images = dataset.images.astype(float)
    is_level = images.mean((1, 3)).std(1) > images.mean((1, 2)).std(1)
    assert dataset.labels.tolist() == is_level.astype(int).tolist()
    return len(dataset.train), len(dataset.validation), len(dataset.test)
