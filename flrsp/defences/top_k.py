"""Top-k sparsification (Aji and Heafield, EMNLP 2017), without a memory of what was left out."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from flrsp.defences.draft import Draft


@dataclass(frozen=True)
class TopK:
    """Keeps the largest trained values. Running statistics are on another scale, and all stay."""

    share: float

    def __call__(self, draft: Draft, generator: np.random.Generator) -> Draft:
        sizes = draft.trained.abs().nan_to_num(torch.inf)  # a NaN must reach the server's check
        count = max(1, round(self.share * len(sizes)))
        smallest_kept = _largest(sizes, count)
        kept = sizes > smallest_kept
        # Ties are common: one AdamW step moves nearly every weight by the learning rate.
        tied = (sizes == smallest_kept).nonzero().flatten()
        lucky = generator.choice(len(tied), count - int(kept.sum()), replace=False)
        kept[tied[torch.from_numpy(lucky).to(tied.device)]] = True
        return draft.keeping(kept)


def _largest(values: Tensor, rank: int) -> float:
    """Rank 1 is the maximum. On a CPU, NumPy finds it several times as fast as PyTorch."""
    if values.is_cuda:
        return values.topk(rank, sorted=False).values.min().item()
    return float(np.partition(values.numpy(), -rank)[-rank])
