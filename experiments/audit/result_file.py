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
    round: int
    client: int | str
    attack: str
    auc: float
    found_at_1pct: float
    leaks: bool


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
