"""The defences that the settings ask for, in the order in which they run."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from flrsp.config.defences import DefenceSettings
from flrsp.defences.draft import Defence, Draft
from flrsp.defences.mask import Mask
from flrsp.defences.noise import Noise
from flrsp.defences.quantise import Quantise
from flrsp.defences.top_k import TopK
from flrsp.errors import BadInputError
from flrsp.model.layout import Layout
from flrsp.updates.update import Update

# Each setting's key, and what its value is given to. Noise comes before top-k, or the choice of
# coordinates would tell what the noise hides. A new defence is a file and one line here.
BUILT_IN: dict[str, Callable[[Any], Defence]] = {
    "noise": Noise,
    "top-k": TopK,
    "mask-rate": Mask,
    "bits": Quantise,
}
Draws = Callable[[str], np.random.Generator]
"""Gives the generator for a purpose. Each defence has its own, so adding one moves no other."""


class Chain:
    def __init__(self, settings: DefenceSettings, own: Sequence[Defence] = ()):
        """`own` are the user's defences, which run first."""
        self.defences = {f"defence {position}": each for position, each in enumerate(own, 1)}
        values = settings.values()
        for key, make in BUILT_IN.items():
            if values.get(key):
                self.defences[key.removesuffix("-rate")] = make(values[key])

    def apply(self, vector: Tensor, layout: Layout, examples: int, draws: Draws) -> Update:
        draft = Draft(vector, layout)
        for name, defence in self.defences.items():
            draft = defence(draft, draws(name))
            if not isinstance(draft, Draft) or draft.values.shape != vector.shape:
                raise BadInputError(f"Your {name} must return the draft, with all of its values.")
        return draft.finish(examples, draws("rounding"))
