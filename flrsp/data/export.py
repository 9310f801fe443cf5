"""Writing part of a dataset as a folder of images, to try a deployment or an example on."""

from pathlib import Path

import numpy as np
from PIL import Image

from flrsp.data.dataset import Dataset


def write_images(folder: Path, dataset: Dataset, train: np.ndarray, test: np.ndarray) -> None:
    for split, indices in (("train", train), ("test", test)):
        for index in indices:
            file = folder / split / dataset.classes[dataset.labels[index]] / f"{index:07d}.png"
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(dataset.images[index].transpose(1, 2, 0)).save(file)
