"""A round's sum, added up on a GPU."""

import numpy as np
import torch

from flrsp.tensors import as_tensor
from flrsp.updates.sum import Sum
from flrsp.updates.update import Update


class DeviceSum(Sum):
    """For plain updates. It gives what `Sum` gives, bit for bit."""

    def __init__(self, size: int, device: torch.device):
        super().__init__(size)
        self._totals = torch.zeros(2, size, device=device)
        self._bits = torch.tensor([128, 64, 32, 16, 8, 4, 2, 1], dtype=torch.uint8, device=device)

    def add(self, update: Update, weight: float) -> None:
        self._weights.append(np.float32(weight))
        numerator, denominator = self._totals
        values, bitmap = (as_tensor(a).to(numerator.device) for a in (update.values, update.bitmap))
        mask = (bitmap[:, None] & self._bits).view(-1)[: update.size] != 0
        numerator += torch.zeros_like(numerator).masked_scatter_(mask, values * weight)
        denominator.add_(mask, alpha=weight)

    def mean(self, unbiased: int = 0, mask_rate: float = 0) -> np.ndarray:
        self.numerator, self.denominator = (total.cpu().numpy() for total in self._totals)
        return super().mean(unbiased, mask_rate)
