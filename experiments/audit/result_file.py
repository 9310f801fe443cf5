"""`audit.json`."""

from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import BaseModel, Field

from flrsp.config.document import Document

Verdict = Literal["leaks", "no-leak-found", "inconclusive"]
FILE = "audit.json"


class PictureResult(BaseModel):
    round: int
    client: int | str
    attack: str
    mask_aware: bool
    images: int
    tried: int
    ssim: list[float]
    psnr: list[float]
    best_stranger_ssim: list[float]
    chance_ssim: float | None
    chance_psnr: float | None
    similarity: Sequence[float] = ()
    chance: Sequence[float] = ()
    leaks: bool
    seconds: float


class ControlResult(PictureResult):
    passed: bool


class MembershipResult(BaseModel):
    round: int | None
    """None where several rounds were added up."""
    rounds: Sequence[int]
    client: int | str
    attack: str
    members: int
    others: int
    auc: float
    auc_interval: tuple[float, float]
    found_at_1pct: float
    found_interval: tuple[float, float]
    chance: float
    epsilon_at_least: float
    leaks: bool


class ClassMixResult(BaseModel):
    round: int
    client: int | str
    recovered: list[float]
    true: list[float] | None


class AuditFile(Document):
    verdict: Verdict
    verdicts: Mapping[str, Verdict] = Field(default_factory=dict)
    reason: str
    reach: Mapping[int, int] = Field(default_factory=dict)
    results: list[PictureResult]
    controls: list[ControlResult]
    examples: list[PictureResult]
    sealed: bool = False
    membership: Sequence[MembershipResult] = ()
    claimed_epsilon: float | None = None
    class_mix: Sequence[ClassMixResult] = ()


def client_in_file(name: str) -> int | str:
    return int(name) if name.isdecimal() else name
