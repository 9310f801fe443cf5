"""Classifying image files exactly as the run prepared its own."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from flrsp.data.files import image_files
from flrsp.data.images import NeedsRangeError, UnreadableError, decode, short_side
from flrsp.data.source import Example
from flrsp.data.store import test_batch_size
from flrsp.data.threads import in_threads
from flrsp.errors import BadInputError
from flrsp.experiments.run.trained import Trained
from flrsp.model.pixels import preprocess


class Prediction(NamedTuple):
    path: Path
    name: str = ""
    confidence: float | None = None
    problem: str = ""


def files_among(paths: Sequence[Path]) -> list[Path]:
    if missing := [path for path in paths if not path.exists()]:
        raise BadInputError(f"There is no file or folder {missing[0]}.")
    return [file for path in paths for file in (image_files(path) if path.is_dir() else [path])]


@torch.no_grad()
def predict(trained: Trained, files: list[Path], device: torch.device) -> Iterator[Prediction]:
    """One for each file, in order. One that cannot be read has its problem in place of a class."""
    model, spec = trained.model.to(device), trained.spec
    pictures = zip(files, in_threads(partial(_picture, trained), files), strict=True)
    while batch := list(islice(pictures, test_batch_size(device, spec.image_size))):
        inputs = [
            preprocess(torch.tensor(picture[None], device=device), spec)
            for _, picture in batch
            if not isinstance(picture, str)
        ]
        chances = iter(model(torch.cat(inputs)).softmax(1).cpu() if inputs else ())
        for file, picture in batch:
            if isinstance(picture, str):
                yield Prediction(file, problem=picture)
            else:
                confidence, label = next(chances).max(0)
                yield Prediction(file, trained.classes[label], confidence.item())


def _picture(trained: Trained, file: Path) -> np.ndarray | str:
    example, spec = Example(str(file), file), trained.spec
    try:
        side = trained.side or min(short_side(example, spec.reading), spec.image_size)
        return decode(example, side, spec.reading)
    except (UnreadableError, NeedsRangeError) as error:
        return str(error)
