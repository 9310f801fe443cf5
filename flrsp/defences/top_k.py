"""Top-k sparsification (Aji and Heafield, EMNLP 2017), without a memory of what was left out."""

from dataclasses import dataclass

import numpy as np
import torch

from flrsp.defences.draft import Draft


@dataclass(frozen=True)
class TopK:
    """Keeps the largest trained values. Running statistics are on another scale, and all stay."""

    share: float

    def __call__(self, draft: Draft, generator: np.random.Generator) -> Draft:
        sizes = draft.trained.abs().nan_to_num(torch.inf)  # a NaN must reach the server's check
        count = max(1, round(self.share * len(sizes)))
        smallest_kept = float(np.partition(sizes.cpu().numpy(), -count)[-count])
        kept = sizes > smallest_kept
        # Ties are common: one AdamW step moves nearly every weight by the learning rate.
        tied = (sizes == smallest_kept).nonzero().flatten()
        lucky = generator.choice(len(tied), count - int(kept.sum()), replace=False)
        kept[tied[torch.from_numpy(lucky).to(tied.device)]] = True
        return draft.keeping(kept)
