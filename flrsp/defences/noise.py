"""Gaussian noise on the update, which is the paper's DP baseline.

Nothing is clipped, and the noise's size follows from the private update. So it earns no epsilon.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from flrsp.defences.draft import Draft
from flrsp.seeds import torch_seed


@dataclass(frozen=True)
class Noise:
    """Running statistics get none, since a variance must stay positive."""

    multiple: float
    """Of the trained values' root mean square."""

    def __call__(self, draft: Draft, generator: np.random.Generator) -> Draft:
        trained = draft.trained
        norm = torch.linalg.vector_norm(trained, dtype=torch.float64).item()
        size = self.multiple * norm / math.sqrt(len(trained))
        return draft.with_trained(trained + size * _standard_normal(trained, generator))


def _standard_normal(like: Tensor, generator: np.random.Generator) -> Tensor:
    if like.is_cuda:
        source = torch.Generator(like.device).manual_seed(torch_seed(generator))
        return torch.empty_like(like).normal_(generator=source)
    return torch.from_numpy(generator.standard_normal(len(like), np.float32))
