"""FLRSP's mask: each coordinate is withheld with probability R.

Each coordinate gets 16 random bits and is withheld if they fall below a threshold. That rounds
the mask rate up to the next multiple of 1/65536, and is many times faster than drawing floats.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from flrsp.defences.draft import Draft
from flrsp.rounding import ceil_div
from flrsp.seeds import torch_seed
from flrsp.updates.update import CHUNK

LEVELS = 1 << 16
DRAWS_IN_A_WORD = 4


@dataclass(frozen=True)
class Mask:
    rate: float

    def __call__(self, draft: Draft, generator: np.random.Generator) -> Draft:
        size, device = len(draft.values), draft.values.device
        if device.type == "cuda":
            return draft.keeping(self._draw_on_gpu(size, generator, device))
        return draft.keeping(torch.from_numpy(self.draw(size, generator)))

    @property
    def _threshold(self) -> int:
        return min(math.ceil(self.rate * LEVELS), LEVELS - 1)

    def draw(self, size: int, generator: np.random.Generator) -> np.ndarray:
        """True where shared."""
        mask = np.empty(size, bool)
        for start in range(0, size, CHUNK):
            chunk = mask[start : start + CHUNK]
            words = generator.bit_generator.random_raw(ceil_div(len(chunk), DRAWS_IN_A_WORD))
            np.greater_equal(words.view(np.uint16)[: len(chunk)], self._threshold, out=chunk)
        return mask

    def _draw_on_gpu(
        self, size: int, generator: np.random.Generator, device: torch.device
    ) -> Tensor:
        source = torch.Generator(device).manual_seed(torch_seed(generator))
        draws = torch.randint(LEVELS, (size,), generator=source, device=device, dtype=torch.int32)
        return draws >= self._threshold
