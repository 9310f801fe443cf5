"""Getting arrays into PyTorch, and onto a device."""

import warnings

import numpy as np
import torch
from torch import Tensor

from flrsp.errors import BadInputError


def as_tensor(array: np.ndarray) -> Tensor:
    """A tensor that shares the array's memory, for reading: received arrays are read-only."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(array)


def pick_device(choice: str) -> torch.device:
    if choice == "cuda" and not torch.cuda.is_available():
        raise BadInputError(
            "device=cuda, but PyTorch sees no GPU here. Check the driver and "
            "CUDA_VISIBLE_DEVICES, or set device=cpu. Under plain `flwr run`, clients get a GPU "
            'only with --federation-config "client-resources-num-gpus=0.2".'
        )
    if choice == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    torch.backends.cudnn.allow_tf32 = False  # or float32 convolutions keep 10 bits of their inputs
    return torch.device("cuda")
