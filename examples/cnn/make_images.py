"""Write a few of the embedded photos as files. Usage: python make_images.py FOLDER"""

import sys
from pathlib import Path

from flrsp.config.settings import Settings
from flrsp.data.dataset import load
from flrsp.data.export import write_images

if __name__ == "__main__":
    photos = load(Settings(), largest_side=32)
    write_images(Path(sys.argv[1]), photos, photos.train[7::300], photos.test)
