"""A whole audit, and the verdict that follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from flrsp.config.training import Training
from flrsp.experiments.audit.findings import Finding
from flrsp.experiments.audit.membership import Membership
from flrsp.experiments.audit.reach import Controls, has_dp
from flrsp.experiments.audit.result_file import (
    AuditFile,
    ClassMixResult,
    ControlResult,
    MembershipResult,
    Verdict,
    client_in_file,
)


@dataclass
class Audit:
    budget: float
    tests_membership: bool = True
    """False if the user named only attacks that rebuild pictures."""
    findings: list[Finding] = field(default_factory=list)
    across_rounds: list[Membership] = field(default_factory=list)
    controls: dict[int, Controls] = field(default_factory=dict)
    examples: list[Finding] = field(default_factory=list)
    """A public photograph under the run's mask. It is shown, and bears on no verdict."""
    sealed_example: Finding | None = None
    """The same update, sealed."""
    training: Training | None = None
    """Of the clients, unless their updates were sealed."""
    classes: Sequence[str] = ()
    """Their names, where those are known."""
    knowledge: dict[str, Any] = field(default_factory=dict)

    @property
    def membership(self) -> list[Membership]:
        singles = [result for finding in self.findings for result in finding.membership]
        return singles + self.across_rounds

    @property
    def claimed_epsilon(self) -> float | None:
        return self.training.dp_epsilon if self.training else None

    @property
    def measured_epsilon(self) -> float:
        return max((result.ranking.epsilon_at_least for result in self.membership), default=0.0)

    @property
    def breaks_guarantee(self) -> bool:
        return bool(self.claimed_epsilon and self.measured_epsilon > self.claimed_epsilon)

    def doubt(self, finding: Finding) -> str:
        """Why an update that gave no picture is not clean either, or an empty string."""
        if finding.problem or finding.sealed:
            return finding.problem
        if finding.too_near_to_call:
            return "a reconstruction is nearly recognisable, also after more work; look at it"
        return self.controls[finding.round].doubt(finding, self.budget)

    def membership_doubt(self, finding: Finding) -> str:
        """The same for an update that showed no members."""
        if finding.sealed:
            return finding.problem
        if not finding.membership:
            return finding.problem or "no membership attack applies to it"
        own = finding.membership + [m for m in self.across_rounds if m.client == finding.client]
        if any(result.ranking.leaks for result in own):
            return "together with the client's other rounds, it shows members"
        if self.training and has_dp(self.training):  # which bounds whatever has not shown
            return ""
        if any(result.ranking.too_near_to_call for result in own):
            return "its members rank a little high, also after more work; capture more rounds"
        weakness = finding.membership[0].weakness
        if not weakness and any(each.ranking.may_hide_a_leak for each in finding.membership):
            return "its candidates are too few to rule out a slight leak of membership"
        return weakness

    def images_verdict(self, finding: Finding) -> Verdict:
        if finding.pictures_leak:
            return "leaks"
        return "inconclusive" if self.doubt(finding) else "no-leak-found"

    def membership_verdict(self, finding: Finding) -> Verdict:
        if finding.membership_leaks:
            return "leaks"
        return "inconclusive" if self.membership_doubt(finding) else "no-leak-found"

    @property
    def verdicts(self) -> dict[str, Verdict]:
        verdicts = {"images": _worst([self.images_verdict(f) for f in self.findings])}
        if any(result.ranking.leaks for result in self.membership):
            verdicts["membership"] = "leaks"
        elif self.tests_membership:
            verdicts["membership"] = _worst([self.membership_verdict(f) for f in self.findings])
        return verdicts

    @property
    def verdict(self) -> Verdict:
        return _worst(list(self.verdicts.values()))

    @property
    def sentence(self) -> str:
        if self.verdict == "leaks":
            return " ".join(filter(None, [self._about_pictures(), self._about_members()]))
        for finding in self.findings:
            doubt = self.doubt(finding)
            if self.tests_membership:
                doubt = doubt or self.membership_doubt(finding)
            if doubt:
                return (
                    f"No picture was recognised, but the update of client {finding.client} in "
                    f"round {finding.round} cannot be called clean: {doubt}."
                )
        if all(finding.sealed for finding in self.findings):
            return (
                f"The {self._updates} examined {'is' if len(self.findings) == 1 else 'are'} "
                "sealed: the values look uniform, and the server had no weights to attack. This "
                "does not cover a server that gets the sites' secret; `flrsp check` at a site does."
            )
        members = ", and none told members from other images" if self.tests_membership else ""
        return (
            f"No attack rebuilt an image from the {self._updates}, though they did from the "
            f"controls{members}; a stronger attack or more work may find more."
        )

    @property
    def _updates(self) -> str:
        return "1 update" if len(self.findings) == 1 else f"{len(self.findings)} updates"

    def _about_pictures(self) -> str:
        leaking = [finding for finding in self.findings if finding.pictures_leak]
        if not leaking:
            return ""
        best = max((finding.strongest for finding in leaking), key=lambda a: a.best_ssim)
        assert best.score is not None
        return (
            f"Images were rebuilt from {len(leaking)} of {self._updates}; the {best.attack} "
            f"attack reached SSIM {best.best_ssim:.2f}, where chance is "
            f"{best.score.chance_ssim:.2f}."
        )

    def _about_members(self) -> str:
        leaking = [result for result in self.membership if result.ranking.leaks]
        if not leaking:
            return ""
        best = max(leaking, key=lambda result: (result.ranking.found_at_1pct, result.ranking.auc))
        text = (
            f"The server can tell which images client {best.client} trained on: the AUC is "
            f"{best.ranking.auc:.2f} where chance is 0.50, and it finds "
            f"{best.ranking.found_at_1pct:.0%} of them at 1% false alarms."
        )
        if self.claimed_epsilon:
            text += (
                f" That takes an epsilon of at least {self.measured_epsilon:.2f}, which is "
                f"{'above' if self.breaks_guarantee else 'within'} the claimed "
                f"{self.claimed_epsilon:g}."
            )
        return text

    def to_file(self) -> AuditFile:
        rungs = [rung for controls in self.controls.values() for rung in controls.ladder]
        return AuditFile(
            verdict=self.verdict,
            verdicts=self.verdicts,
            reason=self.sentence,
            reach={number: controls.reach for number, controls in self.controls.items()},
            results=[row for finding in self.findings for row in finding.picture_results()],
            controls=[
                ControlResult(**dict(row), passed=row.leaks)
                for rung in rungs
                for row in rung.picture_results()
            ],
            examples=[row for example in self.examples for row in example.picture_results()],
            sealed=all(finding.sealed for finding in self.findings),
            membership=[_membership_result(result) for result in self.membership],
            claimed_epsilon=self.claimed_epsilon,
            class_mix=[
                ClassMixResult(round=f.round, client=client_in_file(f.client), **vars(f.class_mix))
                for f in self.findings
                if f.class_mix
            ],
        )


def _membership_result(result: Membership) -> MembershipResult:
    return MembershipResult(
        round=result.rounds[0] if len(result.rounds) == 1 else None,
        rounds=result.rounds,
        client=client_in_file(result.client),
        attack=result.attack,
        leaks=result.ranking.leaks,
        **vars(result.ranking),
    )


def _worst(verdicts: list[Verdict]) -> Verdict:
    order: list[Verdict] = ["leaks", "inconclusive", "no-leak-found"]
    return min(verdicts, key=order.index)
