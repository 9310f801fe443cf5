"""Random streams that depend on what they are for, never on the order of events."""

import hashlib
import secrets

import numpy as np


def stream_seed(seed: int, purpose: str, *keys: int | str) -> int:
    """It tells nothing of `seed`, nor of any other purpose's draws."""
    return int.from_bytes(hashlib.sha256(repr((seed, purpose, *keys)).encode()).digest())


def stream(seed: int, purpose: str, *keys: int | str) -> np.random.Generator:
    """The generator for one purpose, such as one client's mask in one round."""
    return np.random.default_rng(stream_seed(seed, purpose, *keys))


def fresh_seed() -> int:
    """From the operating system, for draws that nobody else may know."""
    return secrets.randbits(128)


def torch_seed(generator: np.random.Generator) -> int:
    return int(generator.integers(2**63))
