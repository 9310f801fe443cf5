"""A dataset's pixels as uint8 on the device."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from flrsp.data.dataset import Dataset
from flrsp.tensors import as_tensor

GPU_BYTES = 1 << 30
"""A larger dataset stays mapped from disk and goes to the GPU batch by batch."""
TEST_PIXELS = {"cpu": 256 * 32**2, "cuda": 8192 * 32**2}
"""In one batch of an evaluation: small enough for a CPU's cache, and enough to fill a GPU."""
SMALLEST_TEST_BATCH = 8


def test_batch_size(device: torch.device, image_size: int) -> int:
    return max(SMALLEST_TEST_BATCH, TEST_PIXELS[device.type] // image_size**2)


class ImageStore:
    def __init__(self, dataset: Dataset, device: torch.device):
        self.dataset, self.device = dataset, device
        home = device if dataset.images.nbytes <= GPU_BYTES else torch.device("cpu")
        self._images = as_tensor(dataset.images).to(home)
        self._labels = as_tensor(dataset.labels).to(home)

    def take(self, indices: np.ndarray) -> tuple[Tensor, Tensor]:
        """Images and labels on the device."""
        rows = torch.from_numpy(indices).to(self._images.device, non_blocking=True)
        return self._images[rows].to(self.device), self._labels[rows].to(self.device)

    def batches(self, indices: np.ndarray, image_size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """For an evaluation."""
        size = test_batch_size(self.device, image_size)
        for start in range(0, len(indices), size):
            yield self.take(indices[start : start + size])
