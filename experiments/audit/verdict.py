"""A whole audit, and the verdict that follows from it."""

from dataclasses import dataclass, field
from typing import Any

from flrsp.config.floors import MARGIN, floor_of, images_that_count
from flrsp.config.site import USUAL_MAX_EPSILON
from flrsp.config.training import Training
from flrsp.experiments.audit.findings import Finding
from flrsp.experiments.audit.result_file import AuditFile, ControlResult, Verdict

LARGEST_DELTA = 1e-3
"""Above it, DP allows one image in a thousand to leak outright."""
MORE_WORK = 4
"""The multiple of a budget that is worth trying next."""


@dataclass
class Controls:
    """Updates of known images, made on one round's weights as its clients made theirs."""

    training: Training
    """Of the clients."""
    ladder: list[Finding] = field(default_factory=list)
    """Of 1, 2, 4 ... images."""
    ran_out: bool = False
    """Whether pictures still came back when there were no more images to try."""

    @property
    def has_dp(self) -> bool:
        epsilon = self.training.dp_epsilon
        return bool(
            epsilon and epsilon <= USUAL_MAX_EPSILON and self.training.dp_delta <= LARGEST_DELTA
        )

    @property
    def reach(self) -> int:
        """The most images from which a picture came back."""
        return max((rung.images for rung in self.ladder if rung.pictures_leak), default=0)

    def doubt(self, finding: Finding, budget: float) -> str:
        """Why it would mean little that this update gave no picture, or an empty string."""
        counted = images_that_count(self.training, finding.images)
        floor, reach = floor_of(self.training), self.reach
        reached = f"pictures came back from up to {_images(reach)} under these settings"
        if not self.has_dp and reach and (counted <= MARGIN * reach or self.ran_out):
            return f"{reached}, and it has {counted:,}"
        if not self.has_dp and counted < floor:
            beside = f"; {reached}" if reach else ""
            return f"it comes from {_images(counted)}, below the sites' floor of {floor:,}{beside}"
        if not reach:
            return (
                "the attacks did not rebuild the controls' images either; try "
                f"--budget {MORE_WORK * budget:.0f}"
            )
        return ""


@dataclass
class Audit:
    budget: float
    findings: list[Finding] = field(default_factory=list)
    controls: dict[int, Controls] = field(default_factory=dict)
    examples: list[Finding] = field(default_factory=list)
    """A public photograph under the run's mask. It is shown, and bears on no verdict."""
    training: Training | None = None
    """Of the clients, unless their updates were sealed."""
    knowledge: dict[str, Any] = field(default_factory=dict)

    def doubt(self, finding: Finding) -> str:
        """Why an update that gave no picture is not clean either, or an empty string."""
        if finding.problem or finding.sealed:
            return finding.problem
        if finding.too_near_to_call:
            return "a reconstruction is nearly recognisable, also after more work; look at it"
        return self.controls[finding.round].doubt(finding, self.budget)

    def images_verdict(self, finding: Finding) -> Verdict:
        if finding.pictures_leak:
            return "leaks"
        return "inconclusive" if self.doubt(finding) else "no-leak-found"

    @property
    def verdicts(self) -> dict[str, Verdict]:
        """Of pictures, and of membership if it was tested."""
        verdicts = {"images": _worst([self.images_verdict(f) for f in self.findings])}
        if any(finding.membership for finding in self.findings):
            leaks = any(finding.membership_leaks for finding in self.findings)
            verdicts["membership"] = "leaks" if leaks else "no-leak-found"
        return verdicts

    @property
    def verdict(self) -> Verdict:
        return _worst(list(self.verdicts.values()))

    @property
    def sentence(self) -> str:
        total = len(self.findings)
        updates = "1 update" if total == 1 else f"{total} updates"
        if leaking := [finding for finding in self.findings if finding.pictures_leak]:
            best = max((finding.strongest for finding in leaking), key=lambda a: a.best_ssim)
            assert best.score is not None
            return (
                f"Images were rebuilt from {len(leaking)} of {updates}; the {best.attack} "
                f"attack reached SSIM {best.best_ssim:.2f}, where chance is "
                f"{best.score.chance_ssim:.2f}."
            )
        if leaking := [finding for finding in self.findings if finding.membership_leaks]:
            auc = max(score.auc for finding in leaking for score in finding.membership)
            return (
                f"{len(leaking)} of {updates} told which images were in them, with an AUC of up "
                f"to {auc:.2f}, where chance is 0.50."
            )
        for finding in self.findings:
            if doubt := self.doubt(finding):
                return (
                    f"No picture was recognised, but the update of client {finding.client} in "
                    f"round {finding.round} cannot be called clean: {doubt}."
                )
        if all(finding.sealed for finding in self.findings):
            return (
                f"The {updates} examined {'is' if total == 1 else 'are'} sealed: the values look "
                "uniform, and the server had no weights to attack. This does not cover a server "
                "that gets the sites' secret; `flrsp check` at a site does."
            )
        return (
            f"No attack rebuilt an image from the {updates}, though they did from the controls; a "
            "stronger attack or more work may find more."
        )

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
            membership=[row for finding in self.findings for row in finding.membership_results()],
        )


def _worst(verdicts: list[Verdict]) -> Verdict:
    order: list[Verdict] = ["leaks", "inconclusive", "no-leak-found"]
    return min(verdicts, key=order.index)


def _images(count: int) -> str:
    return "1 image" if count == 1 else f"{count:,} images"
