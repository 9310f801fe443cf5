"""Running the attacks on each update within the time budget, then the controls."""

from collections.abc import Callable, Iterable
from pathlib import Path

import torch

from flrsp.attacks.registry import choose_attacks
from flrsp.captures.capture import Broadcast, Capture
from flrsp.captures.truth import Truth
from flrsp.errors import BadInputError
from flrsp.experiments.audit import result_file
from flrsp.experiments.audit.control import one_image_update
from flrsp.experiments.audit.examination import examine
from flrsp.experiments.audit.findings import Audit, Finding
from flrsp.experiments.audit.options import SECONDS_PER_UPDATE, AuditOptions
from flrsp.experiments.audit.report import write_audit_report
from flrsp.experiments.audit.sealed import examine_sealed
from flrsp.storage.documents import write_document
from flrsp.storage.files import writing
from flrsp.tensors import pick_device

OnProgress = Callable[[int, int, str], None]
Case = tuple[Capture, Truth | None]
SMALLEST_SIDE = 7
"""SSIM's window."""


class Auditor:
    def __init__(
        self,
        options: AuditOptions,
        updates: int,
        rounds: int,
        on_progress: OnProgress = lambda done, total, text: None,
    ):
        self.attacks = choose_attacks(options.attacks)
        self.device: torch.device = pick_device(options.device)
        examples = 1 if options.example else 0
        self.done, self.total, self.on_progress = 0, updates + rounds + examples, on_progress
        self.example = options.example
        self.seconds = options.budget / self.total if options.budget else SECONDS_PER_UPDATE
        self.audit = Audit()

    def examine_round(self, sent: Broadcast, cases: Iterable[Case]) -> None:
        if sent.sealed:
            self.audit.findings += [examine_sealed(capture) for capture, _ in cases]
            self.audit.knowledge = {"Model": sent.model.name, **sent.recipe.settings}
            return
        if sent.recipe.side < SMALLEST_SIDE:
            raise BadInputError(f"Images under {SMALLEST_SIDE} px cannot be scored by SSIM.")
        findings = []
        for capture, truth in cases:
            self._announce(f"Round {sent.round}, client {capture.client}")
            findings.append(examine(capture, truth, self.attacks, self.seconds, self.device))
        self.audit.findings += findings
        if unproven := [finding for finding in findings if not finding.leaks]:
            self._announce(f"Round {sent.round}, control")
            self._control(sent, unproven)
        self.audit.knowledge = {
            "Model": f"{sent.model.name}, input {sent.model.image_size} px",
            "Images": f"{sent.recipe.side} px",
            "An update holds": f"a {sent.recipe.kind} of {sent.layout.shared_size:,} values",
            "Time for each update": f"{self.seconds:.0f} s on the {self.device.type.upper()}",
            **sent.recipe.settings,
        }

    def finish(self, out: Path) -> Audit:
        """Write the audit's folder. It shows private images, so only its owner can enter it."""
        self.on_progress(self.total, self.total, "")
        with writing(out):
            out.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_audit_report(self.audit, out)
        write_document(out / result_file.FILE, self.audit.to_file(), indent=1)
        return self.audit

    def _announce(self, text: str) -> None:
        self.on_progress(self.done, self.total, text)
        self.done += 1

    def _control(self, sent: Broadcast, findings: list[Finding]) -> None:
        """Put the attacks that ran to the test, in no more time than an update got."""
        ran = {(attempt.attack, attempt.mask_aware) for f in findings for attempt in f.attempts}
        attacks = [attack for attack in self.attacks if (attack.name, attack.mask_aware) in ran]
        case = one_image_update(sent, 0, self.device)
        control = examine(*case, attacks, self.seconds, self.device, until_proven=findings)
        self.audit.controls[sent.round] = control
        withheld = max((finding.withheld for finding in findings), default=0)
        if withheld and control.proven() and self.example and not self.audit.examples:
            self._announce("One image under the same mask")
            proven = [attack for attack in self.attacks if attack.name in control.proven()]
            case = one_image_update(sent, withheld, self.device)
            self.audit.examples.append(examine(*case, proven, self.seconds, self.device))
