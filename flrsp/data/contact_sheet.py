"""A picture of what the model will see: a row of training images for each class."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from flrsp.data.dataset import Dataset, by_class
from flrsp.errors import printable
from flrsp.storage.files import replacing

COLUMNS, MOST_CLASSES = 10, 50
TILE, GAP, CAPTION = 96, 4, 22


def write_contact_sheet(dataset: Dataset, path: Path) -> None:
    rows = by_class(dataset.labels[dataset.train])[:MOST_CLASSES] if len(dataset.train) else []
    step, height = TILE + GAP, CAPTION + TILE + GAP
    sheet = Image.new("RGB", (GAP + COLUMNS * step, GAP + len(rows) * height), "gainsboro")
    for row, members in enumerate(rows):
        spread = np.linspace(0, len(members) - 1, min(COLUMNS, len(members))).astype(int)
        shown = dataset.train[members[spread]]
        name = printable(dataset.classes[dataset.labels[shown[0]]])
        ImageDraw.Draw(sheet).text((GAP, GAP + row * height), name, "black", font_size=15)
        for column, index in enumerate(shown):
            tile = Image.fromarray(dataset.images[index].transpose(1, 2, 0)).resize((TILE, TILE))
            sheet.paste(tile, (GAP + column * step, CAPTION + row * height))
    with replacing(path) as file:
        sheet.save(file, "png")
