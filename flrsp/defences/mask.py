"""Drawing a Bernoulli mask, and keeping only the values it shares.

Each coordinate gets 16 random bits and is withheld if they fall below a threshold. That rounds
the mask rate up to the next multiple of 1/65536, and is many times faster than drawing floats.
"""

import math

import numpy as np
import torch
from torch import Tensor

from flrsp.seeds import torch_seed
from flrsp.updates.update import CHUNK, Update

LEVELS = 1 << 16


def share(vector: Tensor, rate: float, generator: np.random.Generator, examples: int) -> Update:
    """Withhold each coordinate of a flat float32 vector with probability `rate`.

    The mask is drawn on the vector's device, and only the shared values are copied out.
    """
    threshold = min(math.ceil(rate * LEVELS), LEVELS - 1)
    select = _select_on_gpu if vector.is_cuda else _select_on_cpu
    values, bitmap = select(vector.detach(), threshold, generator)
    return Update(values, bitmap, len(vector), examples)


def _select_on_cpu(
    vector: Tensor, threshold: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    source = vector.numpy()
    values, bitmap = np.empty_like(source), np.empty(-(-len(source) // 8), np.uint8)
    filled = 0
    for start in range(0, len(source), CHUNK):
        chunk = source[start : start + CHUNK]
        draws = generator.bit_generator.random_raw(-(-len(chunk) // 4)).view(np.uint16)
        mask = draws[: len(chunk)] >= threshold
        bitmap[start // 8 : (start + CHUNK) // 8] = np.packbits(mask)
        kept = np.flatnonzero(mask)
        chunk.take(kept, out=values[filled : filled + len(kept)], mode="wrap")
        filled += len(kept)
    return values[:filled], bitmap


def _select_on_gpu(
    vector: Tensor, threshold: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    size, device = len(vector), vector.device
    source = torch.Generator(device).manual_seed(torch_seed(generator))
    draws = torch.randint(
        LEVELS, (-(-size // 8) * 8,), generator=source, device=device, dtype=torch.int32
    )
    mask = draws >= threshold
    mask[size:] = False
    bits = torch.tensor([128, 64, 32, 16, 8, 4, 2, 1], dtype=torch.uint8, device=device)
    bitmap = (mask.view(-1, 8) * bits).sum(1, dtype=torch.uint8)
    packed = torch.cat([vector[mask[:size]].view(torch.uint8), bitmap])
    host = torch.empty(len(packed), dtype=torch.uint8, pin_memory=True).copy_(packed).numpy()
    return host[: -len(bitmap)].view(np.float32), host[-len(bitmap) :]
