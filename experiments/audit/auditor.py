"""Running the attacks on each update within the budget, then the controls."""

from collections.abc import Callable, Iterable
from pathlib import Path

from flrsp.attacks.base import MembershipAttack
from flrsp.attacks.registry import choose_attacks
from flrsp.captures.capture import Broadcast, Capture
from flrsp.captures.truth import Truth
from flrsp.errors import BadInputError
from flrsp.experiments.audit import result_file
from flrsp.experiments.audit.control import control_update, has_pictures_for, training_of
from flrsp.experiments.audit.examination import Examination
from flrsp.experiments.audit.example import one_image_update, sealed_copy
from flrsp.experiments.audit.findings import Finding
from flrsp.experiments.audit.membership import across_rounds
from flrsp.experiments.audit.options import SECONDS_PER_UPDATE, AuditOptions
from flrsp.experiments.audit.reach import Controls, has_dp
from flrsp.experiments.audit.report import write_audit_report
from flrsp.experiments.audit.saved import SavedAttempts
from flrsp.experiments.audit.sealed import examine_sealed
from flrsp.experiments.audit.verdict import Audit
from flrsp.storage.documents import write_document
from flrsp.tensors import pick_device

OnProgress = Callable[[int, int, str], None]
Case = tuple[Capture, Truth | None]
SMALLEST_SIDE = 7
"""SSIM's window."""
GPU_WORK = 8
"""A GPU does so many times the work, since the span attack runs as many starts at once there."""
MISSES = 2
"""In a row, after which the controls stop doubling. Whether one leaks is partly luck."""


class Auditor:
    def __init__(
        self,
        options: AuditOptions,
        out: Path,
        updates: int,
        rounds: int,
        on_progress: OnProgress = lambda done, total, text: None,
    ):
        self.options, self.out, self.on_progress = options, out, on_progress
        self.attacks, self.device = choose_attacks(options.attacks), pick_device(options.device)
        self.saved = SavedAttempts(out)
        controls = rounds if options.controls else 0
        self.done, self.total = 0, max(1, updates + controls + (1 if options.example else 0))
        self.audit = Audit(
            budget=options.budget or SECONDS_PER_UPDATE * self.total,
            tests_membership=any(isinstance(attack, MembershipAttack) for attack in self.attacks),
        )
        on_gpu = self.device.type == "cuda"
        self.seconds = self.audit.budget / self.total * (GPU_WORK if on_gpu else 1)

    def examine_round(self, sent: Broadcast, cases: Iterable[Case]) -> None:
        if sent.sealed:
            self.audit.findings += [examine_sealed(capture) for capture, _ in cases]
            self.audit.knowledge = {"Model": sent.model.name, **sent.recipe.settings}
            return
        if sent.recipe.side < SMALLEST_SIDE:
            raise BadInputError(f"Images under {SMALLEST_SIDE} px cannot be scored by SSIM.")
        unproven: list[Finding] = []
        pictures = None
        for capture, truth in cases:
            self._announce(f"Round {sent.round}, client {capture.client}")
            examination = Examination(capture, truth, self.device, self.saved)
            finding = examination.run(self.attacks, self.seconds)
            examination.merge_with([f for f in self.audit.findings if f.client == capture.client])
            self.audit.findings.append(finding)
            self.audit.training = training_of(sent, finding.withheld)
            if not finding.pictures_leak:
                unproven.append(finding)
                pictures = pictures or (truth.at_full_size if truth else None)
        if unproven:
            self._control(sent, unproven, pictures)
            self._example(sent, unproven)
        gpu = (
            f", {GPU_WORK} times the budget since it ran on a GPU"
            if self.device.type == "cuda"
            else ""
        )
        self.audit.knowledge = {
            "Model": f"{sent.model.name}, input {sent.model.image_size} px",
            "Images": f"{sent.recipe.side} px",
            "An update holds": f"a {sent.recipe.kind} of {sent.layout.shared_size:,} values",
            "Work for each update": f"that of about {self.seconds:.0f} s on two cores{gpu}",
            **sent.recipe.settings,
        }

    def finish(self) -> Audit:
        self.on_progress(self.total, self.total, "")
        self.audit.across_rounds = across_rounds(self.audit.membership)
        write_audit_report(self.audit, self.out, self.options.images)
        write_document(self.out / result_file.FILE, self.audit.to_file(), indent=1)
        self.saved.clear()
        return self.audit

    def _announce(self, text: str, counts: bool = True) -> None:
        self.on_progress(self.done, self.total, text)
        if counts:
            self.done += 1

    def _until_one_leaks(self, case: Case, findings: list[Finding], most: int) -> Finding:
        """The attacks that ran on `findings`, strongest first, with no more work than they got."""
        tried = {(a.attack, a.mask_aware) for finding in findings for a in finding.attempts}
        ran = [attack for attack in self.attacks if (attack.name, attack.mask_aware) in tried]
        examination = Examination(*case, self.device, self.saved)
        queue = sorted(examination.queue(ran), key=lambda entry: entry[1].share, reverse=True)
        shares = sum(cost.share for _, cost in queue)
        for attack, cost in queue[:most]:
            examination.attempt(attack, self.seconds * cost.share / shares)
            if examination.finding.pictures_leak:
                break
        return examination.finding

    def _control(self, sent: Broadcast, findings: list[Finding], pictures: Truth | None) -> None:
        controls = Controls(training_of(sent, findings[0].withheld))
        self.audit.controls[sent.round] = controls
        if not self.options.controls:
            return
        self._announce(f"Round {sent.round}, controls")
        if has_dp(controls.training):  # which needs no reach, only a sign that the attacks work
            case = one_image_update(sent, 0, self.device)
            controls.ladder.append(self._until_one_leaks(case, findings, len(self.attacks)))
            return
        count, misses, largest = 1, 0, max(finding.images for finding in findings)
        while pictures and misses < MISSES and count <= largest:
            if not has_pictures_for(pictures, count):
                controls.ran_out = misses == 0
                return
            self._announce(f"Round {sent.round}, control of {count} image(s)", counts=False)
            case = control_update(sent, controls.training, pictures, count, self.device)
            # One image gets every attack. Beyond it, the strongest finds the reach.
            rung = self._until_one_leaks(case, findings, len(self.attacks) if count == 1 else 1)
            controls.ladder.append(rung)
            count, misses = 2 * count, 0 if rung.pictures_leak else misses + 1

    def _example(self, sent: Broadcast, findings: list[Finding]) -> None:
        withheld = max(finding.withheld for finding in findings)
        attacked = any(finding.attempts for finding in findings)
        if self.options.example and withheld and attacked and not self.audit.examples:
            self._announce("One public photograph under the same mask")
            capture, truth = one_image_update(sent, withheld, self.device)
            self.audit.examples.append(self._until_one_leaks((capture, truth), findings, 1))
            sealed = sealed_copy(capture), truth
            self.audit.sealed_example = self._until_one_leaks(sealed, findings, 1)
