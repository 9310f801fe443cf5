"""A round's sum, added up on a GPU."""

import numpy as np
import torch

from flrsp.tensors import as_tensor
from flrsp.updates.sum import Sum
from flrsp.updates.update import Update


class DeviceSum(Sum):
    """For plain updates. It gives what `Sum` gives, bit for bit."""

    def __init__(self, size: int, device: torch.device):
        super().__init__(0)  # nothing on the host
        self.size = size
        self._totals = torch.zeros(2, size, device=device)
        self._bits = torch.tensor([128, 64, 32, 16, 8, 4, 2, 1], dtype=torch.uint8, device=device)

    def add(self, update: Update, weight: float) -> None:
        self._weights.append(np.float32(weight))
        numerator, denominator = self._totals
        values, bitmap = (as_tensor(a).to(numerator.device) for a in (update.values, update.bitmap))
        mask = (bitmap[:, None] & self._bits).view(-1)[: update.size] != 0
        numerator += torch.zeros_like(numerator).masked_scatter_(mask, values * weight)
        denominator.add_(mask, alpha=weight)

    def _divide(self, lightest: np.float32, unbiased: int, expected: np.float32) -> np.ndarray:
        numerator, denominator = self._totals
        denominator.clamp_(min=float(lightest))[:unbiased] = float(expected)
        return numerator.div_(denominator).cpu().numpy()
