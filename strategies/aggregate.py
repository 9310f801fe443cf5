"""FLRSP's aggregation: each coordinate is averaged over the clients that shared it."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from flrsp.updates.update import CHUNK, Update, count_bits


def masked_mean(
    updates: Sequence[Update], weighting: str = "examples", unbiased: int = 0, mask_rate: float = 0
) -> np.ndarray:
    """sum(w * mask * value) / sum(w * mask), and 0 where nobody shared.

    The first `unbiased` coordinates are divided by that divisor's expectation instead,
    sum(w) * (1 - mask_rate), so that on average they take the whole unmasked step.

    Updates are added in the order given, one cache-sized chunk at a time, so no update is ever
    made dense and the result does not depend on the number of threads.
    """
    shares = np.array([u.examples if weighting == "examples" else 1 for u in updates])
    weights = (shares / shares.max()).astype(np.float32)
    mean = np.empty(updates[0].size, np.float32)
    chunks = -(-len(mean) // CHUNK)
    threads = min(torch.get_num_threads(), 8, chunks)
    bounds = [CHUNK * (chunks * part // threads) for part in range(threads + 1)]

    def fill(first: int, last: int) -> None:
        read = [count_bits(update.bitmap[: first // 8]) for update in updates]
        for start in range(first, last, CHUNK):
            total = mean[start : start + CHUNK]
            total[:] = 0
            count = np.zeros_like(total)
            for client, (update, weight) in enumerate(zip(updates, weights, strict=True)):
                bits = update.bitmap[start // 8 : (start + CHUNK) // 8]
                mask = np.unpackbits(bits, count=len(total))
                shared = np.flatnonzero(mask.view(bool))
                values = update.values[read[client] : read[client] + len(shared)]
                read[client] += len(shared)
                np.add.at(total, shared, values if weight == 1 else values * weight)
                count += mask * weight
            np.maximum(count, weights.min(), out=count)
            count[: max(0, unbiased - start)] = weights.sum() * (1 - mask_rate)
            total /= count

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill, bounds, bounds[1:]))
    return mean


def keep_variances_positive(statistics: Mapping[str, np.ndarray]) -> None:
    """Adding a change can round a tiny running variance to zero or below."""
    for name, values in statistics.items():
        if name.endswith("running_var"):
            np.maximum(values, np.finfo(values.dtype).tiny, out=values)
