"""Folders of images for real sites."""

from flrsp.data.dataset import load
from flrsp.data.export import write_images
from flrsp.data.partition import partition
from flrsp.data.photos import CLASSES
from tests.support.federations import tiny

ON_SITES = {"dataset": "sites", "classes": ",".join(CLASSES), "image-size": 32, "max-train": ""}


def write_partitions(folders, changes=None):
    """Give each site what the simulated client of its number holds, and part of the test set."""
    settings = tiny({"clients": len(folders)} | (changes or {}))
    dataset = load(settings, 32)
    for number, (folder, own) in enumerate(zip(folders, partition(dataset, settings), strict=True)):
        write_images(folder, dataset, own, dataset.test[number :: len(folders)])
