"""Running the attacks on each update within the time budget, then the controls."""

import json
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import torch

from flrsp.attacks.base import Attack
from flrsp.attacks.registry import ATTACKS
from flrsp.attacks.target import Target
from flrsp.captures.capture import Broadcast, Capture
from flrsp.captures.truth import Truth
from flrsp.errors import BadInputError, nearest
from flrsp.experiments.audit.control import one_image_update
from flrsp.experiments.audit.findings import Attempt, Audit, Finding
from flrsp.experiments.audit.options import SECONDS_PER_UPDATE, AuditOptions
from flrsp.experiments.audit.report import write_audit_report
from flrsp.experiments.audit.scoring import score
from flrsp.storage.files import write_text, writing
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
        names = {attack.name for attack in ATTACKS}
        if unknown := sorted(set(options.attacks) - names):
            raise BadInputError(f"There is no attack '{unknown[0]}'. {nearest(unknown[0], names)}")
        self.attacks = [a for a in ATTACKS if a.name in (options.attacks or names)]
        self.device: torch.device = pick_device(options.device)
        self.done, self.total, self.on_progress = 0, updates + rounds + options.example, on_progress
        self.example = options.example
        self.seconds = options.budget / self.total if options.budget else SECONDS_PER_UPDATE
        self.audit = Audit()

    def examine_round(self, sent: Broadcast, cases: Iterable[Case]) -> None:
        if sent.recipe.side < SMALLEST_SIDE:
            raise BadInputError(f"Images under {SMALLEST_SIDE} px cannot be scored by SSIM.")
        findings = []
        for capture, truth in cases:
            self._announce(f"Round {sent.round}, client {capture.client}")
            findings.append(self._examine(capture, truth, self.attacks, self.seconds))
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
        write_text(out / "audit.json", json.dumps(self.audit.to_json(), indent=1))
        return self.audit

    def _announce(self, text: str) -> None:
        self.on_progress(self.done, self.total, text)
        self.done += 1

    def _control(self, sent: Broadcast, findings: list[Finding]) -> None:
        """Put the attacks that ran to the test, in no more time than an update got."""
        ran = {(attempt.attack, attempt.mask_aware) for f in findings for attempt in f.attempts}
        attacks = [attack for attack in self.attacks if (attack.name, attack.mask_aware) in ran]
        case = one_image_update(sent, 0, self.device)
        control = self._examine(*case, attacks, self.seconds, until_proven=findings)
        self.audit.controls[sent.round] = control
        withheld = max((finding.withheld for finding in findings), default=0)
        if withheld and control.proven() and self.example and not self.audit.examples:
            self._announce("One image under the same mask")
            proven = [attack for attack in self.attacks if attack.name in control.proven()]
            case = one_image_update(sent, withheld, self.device)
            self.audit.examples.append(self._examine(*case, proven, self.seconds))

    def _examine(
        self,
        capture: Capture,
        truth: Truth | None,
        attacks: Sequence[Attack],
        seconds: float,
        until_proven: Sequence[Finding] = (),
    ) -> Finding:
        """The attack gets the capture alone; the truth goes to the scorer afterwards."""
        deadline, update = time.monotonic() + seconds, capture.update
        withheld = 1 - len(update.values) / max(update.size, 1)
        finding = Finding(capture.sent.round, capture.client, update.examples, withheld)
        try:
            update.validate(capture.sent.layout.shared_size)
        except BadInputError as error:
            finding.problem = str(error)
            return finding
        if truth and not len(truth.originals):
            finding.problem = "DP's sampling drew no image for it"
            return finding
        target = Target(capture, self.device)
        if truth and not len(truth.strangers):
            truth = None
        queue = _applicable(attacks, target)
        queue.sort(key=lambda pair: -pair[1] if until_proven else pair[1] >= 1)
        for position, (attack, effort) in enumerate(queue):
            started = time.monotonic()
            allowed = (deadline - started) * effort / sum(e for _, e in queue[position:])
            try:
                images = attack.reconstruct(target, allowed).cpu().numpy()
            except RuntimeError as error:  # an unusual layer, or memory: the others may still work
                finding.problem = f"the {attack.name} attack failed ({str(error)[:200]})"
                continue
            took = time.monotonic() - started
            result = score(images, truth) if truth else None
            finding.attempts.append(Attempt(attack.name, attack.mask_aware, images, took, result))
            if truth and result:
                finding.originals |= {
                    m.original: truth.originals[m.original].copy() for m in result.matches
                }
            if until_proven and all(finding.vouches_for(other) for other in until_proven):
                break
        if not queue:
            finding.problem = "no attack applies to it, or it carries no signal"
        elif not truth:
            finding.problem = "there are no originals to compare with, so look at the pictures"
        return finding


def _applicable(attacks: Sequence[Attack], target: Target) -> list[tuple[Attack, float]]:
    """Each attack that applies, with its effort. With nothing withheld, a mask-blind search
    would only repeat its mask-aware twin; a closed form is cheap and runs anyway."""
    aware = {attack.name for attack in attacks if attack.mask_aware}
    return [
        (attack, effort)
        for attack in attacks
        if (effort := attack.effort(target))
        and (target.is_masked or attack.mask_aware or attack.name not in aware or effort < 1)
    ]
