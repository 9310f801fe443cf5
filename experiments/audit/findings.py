"""What the attacks found in one update."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from flrsp.experiments.audit.membership import Membership
from flrsp.experiments.audit.result_file import PictureResult, client_in_file
from flrsp.experiments.audit.scoring import DOUBT_CHANCE, LEAK_CHANCE, Match, Score


@dataclass(frozen=True)
class Attempt:
    """One attack on one update."""

    attack: str
    mask_aware: bool
    images: np.ndarray
    seconds: float
    """Of work, not of the clock."""
    score: Score | None

    @property
    def matches(self) -> list[Match]:
        return self.score.matches if self.score else []

    @property
    def best_ssim(self) -> float:
        return max((match.ssim for match in self.matches), default=0.0)

    @property
    def least_chance(self) -> float:
        return min((match.chance for match in self.matches), default=1.0)


@dataclass(frozen=True)
class ClassMix:
    """Each class's share of an update's images."""

    recovered: list[float]
    true: list[float] | None


@dataclass
class Finding:
    """Every attempt on one update."""

    round: int
    client: str
    images: int
    withheld: float
    digest: str = ""
    """Of the update."""
    attempts: list[Attempt] = field(default_factory=list)
    membership: list[Membership] = field(default_factory=list)
    class_mix: ClassMix | None = None
    originals: dict[int, np.ndarray] = field(default_factory=dict)
    """Those that a reconstruction was matched to."""
    problem: str = ""
    """Why the update could not be attacked or scored."""
    sealed: bool = False

    def chance_of(self, chance: float) -> float:
        """One reconstruction's chance, given that every other had its own try."""
        return min(1.0, chance * sum(len(attempt.matches) for attempt in self.attempts))

    def rebuilds(self, attempt: Attempt) -> bool:
        return bool(attempt.matches) and self.chance_of(attempt.least_chance) < LEAK_CHANCE

    @property
    def pictures_leak(self) -> bool:
        return any(map(self.rebuilds, self.attempts))

    @property
    def membership_leaks(self) -> bool:
        return any(result.ranking.leaks for result in self.membership)

    @property
    def leaks(self) -> bool:
        return self.pictures_leak or self.membership_leaks

    @property
    def too_near_to_call(self) -> bool:
        chances = [self.chance_of(a.least_chance) for a in self.attempts if a.matches]
        return LEAK_CHANCE <= min(chances, default=1.0) < DOUBT_CHANCE

    @property
    def strongest(self) -> Attempt:
        """The clearest of those that rebuilt a picture, or else the nearest to it."""
        if rebuilding := list(filter(self.rebuilds, self.attempts)):
            return max(rebuilding, key=lambda attempt: attempt.matches[0].similarity)
        return min(self.attempts, key=lambda attempt: (attempt.least_chance, -attempt.best_ssim))

    def picture_results(self) -> Iterator[PictureResult]:
        for attempt in self.attempts:
            score, matches = attempt.score, attempt.matches
            yield PictureResult(
                round=self.round,
                client=client_in_file(self.client),
                attack=attempt.attack,
                mask_aware=attempt.mask_aware,
                images=self.images,
                tried=len(attempt.images),
                ssim=[match.ssim for match in matches],
                psnr=[match.psnr for match in matches],
                best_stranger_ssim=[match.best_stranger_ssim for match in matches],
                chance_ssim=score.chance_ssim if score else None,
                chance_psnr=score.chance_psnr if score else None,
                similarity=[match.similarity for match in matches],
                chance=[self.chance_of(match.chance) for match in matches],
                leaks=self.rebuilds(attempt),
                seconds=attempt.seconds,
            )
