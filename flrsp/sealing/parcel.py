"""What the server sends to bring a client up to date: weights, or sealed sums to open."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from pydantic import BaseModel

from flrsp.config.document import Document
from flrsp.sealing.envelope import Envelope

BASE = "weights"
"""The name of the array that a parcel starts from."""


class Base(Document):
    """Describes whole weights."""

    round: int
    kind: Literal["plain", "sealed"]
    salt: str = ""


class SealedSum(Document):
    """Describes the sum of one round's sealed words."""

    round: int
    after: int
    """The round whose weights the sites trained on."""
    envelopes: tuple[Envelope, ...]

    @property
    def array(self) -> str:
        return f"sum-{self.round}"


class Contents(BaseModel):
    round: int
    """The parcel leads to the weights after this round."""
    base: Base | None = None
    sums: tuple[SealedSum, ...] = ()


@dataclass(frozen=True)
class Parcel:
    contents: Contents
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def plain(cls, server_round: int, weights: np.ndarray) -> "Parcel":
        base = Base(round=server_round, kind="plain")
        return cls(Contents(round=server_round, base=base), {BASE: weights})
