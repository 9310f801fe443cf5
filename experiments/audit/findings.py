"""What an audit found, and the verdict that follows from it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flrsp.experiments.audit.membership import MembershipScore
from flrsp.experiments.audit.result_file import (
    AuditFile,
    ControlResult,
    MembershipResult,
    PictureResult,
    Verdict,
)
from flrsp.experiments.audit.scoring import Score

CONTROL_SSIM = 0.5
"""From about here, a person recognises the control's portrait."""


@dataclass(frozen=True)
class Attempt:
    """One attack on one update."""

    attack: str
    mask_aware: bool
    images: np.ndarray
    seconds: float
    score: Score | None

    @property
    def leaks(self) -> bool:
        return bool(self.score and self.score.matches[0].leaks)

    @property
    def best_ssim(self) -> float:
        return max(match.ssim for match in self.score.matches) if self.score else 0.0


@dataclass
class Finding:
    """Every attempt on one update."""

    round: int
    client: str
    images: int
    withheld: float
    attempts: list[Attempt] = field(default_factory=list)
    membership: list[MembershipScore] = field(default_factory=list)
    originals: dict[int, np.ndarray] = field(default_factory=dict)
    """Those that a reconstruction was matched to."""
    problem: str = ""
    """Why the update could not be attacked or scored."""
    sealed: bool = False

    @property
    def leaks(self) -> bool:
        return self.pictures_leak or any(score.leaks for score in self.membership)

    @property
    def pictures_leak(self) -> bool:
        return any(attempt.leaks for attempt in self.attempts)

    @property
    def strongest(self) -> Attempt:
        return max(self.attempts, key=lambda attempt: (attempt.leaks, attempt.best_ssim))

    def proven(self) -> set[str]:
        """Of a control: the attacks that rebuilt its image."""
        return {a.attack for a in self.attempts if a.leaks and a.best_ssim >= CONTROL_SSIM}

    def vouches_for(self, other: "Finding") -> bool:
        """Of a control: whether an attack that ran on `other` rebuilt the control's image."""
        return any(attempt.attack in self.proven() for attempt in other.attempts)

    @property
    def _client_in_file(self) -> int | str:
        return int(self.client) if self.client.isdecimal() else self.client

    def picture_results(self) -> Iterator[PictureResult]:
        for attempt in self.attempts:
            score = attempt.score
            matches = score.matches if score else []
            yield PictureResult(
                round=self.round,
                client=self._client_in_file,
                attack=attempt.attack,
                mask_aware=attempt.mask_aware,
                images=self.images,
                tried=len(attempt.images),
                ssim=[match.ssim for match in matches],
                psnr=[match.psnr for match in matches],
                best_stranger_ssim=[match.best_stranger for match in matches],
                chance_ssim=score.chance_ssim if score else None,
                chance_psnr=score.chance_psnr if score else None,
                leaks=attempt.leaks,
                seconds=attempt.seconds,
            )

    def membership_results(self) -> Iterator[MembershipResult]:
        for score in self.membership:
            yield MembershipResult(round=self.round, client=self._client_in_file, **vars(score))


@dataclass
class Audit:
    findings: list[Finding] = field(default_factory=list)
    controls: dict[int, Finding] = field(default_factory=dict)
    """By round: one undefended image on that round's weights."""
    examples: list[Finding] = field(default_factory=list)
    """The control's image under the run's mask. It is shown, and bears on no verdict."""
    knowledge: dict[str, Any] = field(default_factory=dict)

    @property
    def verdict(self) -> Verdict:
        if any(finding.leaks for finding in self.findings):
            return "leaks"
        return "inconclusive" if self._doubt() else "no-leak-found"

    @property
    def sentence(self) -> str:
        total = len(self.findings)
        if leaking := [finding for finding in self.findings if finding.pictures_leak]:
            best = max((finding.strongest for finding in leaking), key=lambda a: a.best_ssim)
            assert best.score is not None
            return (
                f"Images were rebuilt from {len(leaking)} of {total} updates; the {best.attack} "
                f"attack reached SSIM {best.best_ssim:.2f}, where chance is "
                f"{best.score.chance_ssim:.2f}."
            )
        if leaking := [finding for finding in self.findings if finding.leaks]:
            auc = max(score.auc for finding in leaking for score in finding.membership)
            return (
                f"{len(leaking)} of {total} updates tell which images were in them, with an AUC "
                f"of up to {auc:.2f}, where chance is 0.50."
            )
        updates = "1 update" if total == 1 else f"{total} updates"
        if all(finding.sealed for finding in self.findings):
            return self._doubt() or (
                f"The {updates} examined {'is' if total == 1 else 'are'} sealed: the values look "
                "uniform, and the server had no weights to attack. This does not cover a server "
                "that gets the sites' secret; `flrsp check` at a site does."
            )
        return self._doubt() or (
            f"No attack rebuilt an image from the {updates}, though a "
            "single undefended image was rebuilt on the same weights; a stronger attack or more "
            "time may find more."
        )

    def _doubt(self) -> str:
        """Why finding no leak would mean nothing, or an empty string."""
        for finding in self.findings:
            where = f"client {finding.client} in round {finding.round}"
            if finding.problem:
                return f"The update of {where} cannot be judged: {finding.problem}."
            control = self.controls.get(finding.round)
            if not finding.sealed and not (control and control.vouches_for(finding)):
                return (
                    f"The attacks on {where} found nothing, but they did not rebuild a single "
                    "undefended image on the same weights either; try a larger budget."
                )
        return ""

    def to_file(self) -> AuditFile:
        return AuditFile(
            verdict=self.verdict,
            reason=self.sentence,
            results=[row for finding in self.findings for row in finding.picture_results()],
            controls=[
                ControlResult(**dict(row), passed=row.attack in control.proven())
                for control in self.controls.values()
                for row in control.picture_results()
            ],
            examples=[row for example in self.examples for row in example.picture_results()],
            sealed=all(finding.sealed for finding in self.findings),
            membership=[row for finding in self.findings for row in finding.membership_results()],
        )
