"""Running the attacks on one update. An attack gets the capture; the scorer gets the truth."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from flrsp.attacks.base import Attack, Candidates, Cost, InversionAttack, MembershipAttack
from flrsp.attacks.inversion import rounds
from flrsp.attacks.target import Target
from flrsp.attacks.tools.labels import recover_class_mix
from flrsp.attacks.tools.passes import logits_of
from flrsp.attacks.work import Work
from flrsp.captures.capture import Capture
from flrsp.captures.truth import Truth
from flrsp.errors import BadInputError, FlrspError
from flrsp.experiments.audit import membership
from flrsp.experiments.audit.findings import Attempt, ClassMix, Finding
from flrsp.experiments.audit.lineup import LineUp, unit
from flrsp.experiments.audit.saved import SavedAttempts
from flrsp.experiments.audit.scoring import score
from flrsp.storage.tensor_files import digest

SECOND_LOOK = 2
"""Times an update's work, for an attack whose result is too near to call."""
MOST_ROUNDS = 16
"""Of a client's latest, whose pictures are merged with a round's."""
QUOTED = 200
"""Characters of a failed attack's error."""


class Examination:
    def __init__(
        self,
        capture: Capture,
        truth: Truth | None,
        device: torch.device,
        saved: SavedAttempts | None = None,
    ):
        self.capture, self.device, self.saved = capture, device, saved
        self.truth = truth if truth and len(truth.strangers) else None
        update = capture.update
        withheld = 1 - len(update.values) / max(update.size, 1)
        self.finding = Finding(capture.sent.round, capture.client, update.examples, withheld)
        self.finding.digest = digest(update.values, update.bitmap)

    @cached_property
    def target(self) -> Target:
        return Target(self.capture, self.device)

    @cached_property
    def lineup(self) -> LineUp | None:
        return LineUp(self.truth) if self.truth else None

    def run(self, attacks: Sequence[Attack], seconds: float) -> Finding:
        """Share `seconds` of work among the attacks that apply."""
        finding = self.finding
        try:
            self.capture.update.validate(self.capture.sent.layout.shared_size)
        except BadInputError as error:
            finding.problem = str(error)
            return finding
        if self.truth and not len(self.truth.originals):
            finding.problem = "DP's sampling drew no image for it"
            return finding
        queue, left = self.queue(attacks), seconds
        for position, (attack, cost) in enumerate(queue):
            shares_left = sum(later.share for _, later in queue[position:])
            left = max(0.0, left - self.attempt(attack, left * cost.share / shares_left))
        for attack in self._too_near_to_call(queue):
            self.attempt(attack, SECOND_LOOK * seconds)
        if self.target.has_signal:
            finding.class_mix = self._class_mix()
        if not queue:
            finding.problem = "no attack applies to it, or it carries no signal"
        elif not self.truth:
            finding.problem = "there are no originals to compare with, so look at the pictures"
        elif not finding.attempts and not finding.problem:
            finding.problem = "no attack that rebuilds pictures ran on it"
        return finding

    def queue(self, attacks: Sequence[Attack]) -> list[tuple[Attack, Cost]]:
        """The attacks that apply, with their costs, in the order in which they run."""
        target, queue = self.target, []
        has_aware_twin = {attack.name for attack in attacks if attack.mask_aware}
        for attack in attacks:
            if not attack.applies(target):
                continue
            cost = attack.cost(target)
            is_blind_twin = not attack.mask_aware and attack.name in has_aware_twin
            if cost.closed_form or target.is_masked or not is_blind_twin:
                queue.append((attack, cost))
        closed_forms = [entry for entry in queue if entry[1].closed_form]
        return closed_forms + [entry for entry in queue if not entry[1].closed_form]

    def _too_near_to_call(self, queue: list[tuple[Attack, Cost]]) -> list[Attack]:
        finding = self.finding
        if finding.pictures_leak:
            return []
        near = {result.attack for result in finding.membership if result.ranking.too_near_to_call}
        again = [attack for attack, cost in queue if attack.name in near and not cost.closed_form]
        if finding.too_near_to_call:
            nearest = finding.strongest.attack, finding.strongest.mask_aware
            again += [attack for attack, _ in queue if (attack.name, attack.mask_aware) == nearest]
        return again

    def attempt(self, attack: Attack, seconds: float) -> float:
        """Add one attack's result to the finding, and return the work that it took."""
        try:
            if isinstance(attack, InversionAttack):
                return self._invert(attack, seconds)
            assert isinstance(attack, MembershipAttack)
            return self._infer_membership(attack, seconds)
        except FlrspError:
            raise
        except Exception as error:  # an unusual layer, memory, a plug-in's bug: others may work
            self.finding.problem = f"the {attack.name} attack failed ({repr(error)[:QUOTED]})"
            return 0.0

    def _invert(self, attack: InversionAttack, seconds: float) -> float:
        images, spent = self._result(attack, seconds, partial(attack.reconstruct, self.target))
        if images.shape[1:] != self.target.shape or not len(images):
            raise ValueError(f"it gave the shape {images.shape} for images of {self.target.shape}")
        self._add_attempt(attack.name, attack.mask_aware, images, spent)
        return spent

    def merge_with(self, earlier: Sequence[Finding]) -> None:
        """Add what this update's pictures give together with those of the client's earlier ones."""
        own, *others = map(_rebuilt, (self.finding, *earlier[-MOST_ROUNDS:]))
        others = [pictures for pictures in others if pictures.shape[1:] == own.shape[1:]]
        if len(own) and len(images := rounds.merged(own, others)):
            self._add_attempt(rounds.NAME, True, images.numpy(), 0.0)

    def _add_attempt(self, name: str, mask_aware: bool, images: np.ndarray, spent: float) -> None:
        result = score(images, self.lineup) if self.lineup else None
        self.finding.attempts.append(Attempt(name, mask_aware, images, spent, result))
        if self.truth and result:
            for match in result.matches:
                self.finding.originals[match.original] = self.truth.originals[match.original].copy()

    def _infer_membership(self, attack: MembershipAttack, seconds: float) -> float:
        if not self.truth:
            return 0.0
        truth, finding = self.truth.candidates, self.finding
        images, labels, is_member = membership.draw_candidates(truth)
        pixels = torch.from_numpy(unit(images)).to(self.device)
        if labels is None:
            labels = logits_of(self.target, pixels, {}).argmax(1).cpu().numpy()
        candidates = Candidates(pixels, torch.from_numpy(labels).to(self.device))
        ask = partial(attack.score, self.target, candidates)
        numbers, spent = self._result(attack, seconds, ask, digest(images, labels))
        if numbers.shape != is_member.shape:
            raise ValueError(f"it gave the shape {numbers.shape} for {len(is_member)} candidates")
        scores = membership.by_candidate(images, labels, is_member, numbers)
        result = membership.Membership(
            attack.name,
            (finding.round,),
            finding.client,
            scores,
            membership.ranking_of(scores),
            membership.weakness(truth, finding.images),
        )
        others = [each for each in finding.membership if each.attack != attack.name]
        finding.membership = [*others, result]  # a second look replaces the first
        return spent

    def _class_mix(self) -> ClassMix:
        recovered, true = recover_class_mix(self.target).tolist(), None
        for truth in (self.truth, self.truth.candidates) if self.truth else ():
            if truth.labels is not None:
                counts = np.bincount(truth.labels[: len(truth.originals)], minlength=len(recovered))
                true = (counts / counts.sum()).tolist()
                break
        return ClassMix(recovered, true)

    def _result(
        self, attack: Attack, seconds: float, run: Callable[[Work], Tensor], asked: str = ""
    ) -> tuple[np.ndarray, float]:
        sent, finding = self.capture.sent, self.finding
        what = (attack.name, attack.mask_aware, seconds, self.device.type, asked)
        key = (sent.digest, sent.model, sent.recipe, finding.digest, *what)
        if self.saved and (earlier := self.saved.load(key)):
            return earlier
        torch.manual_seed(0)  # for a plug-in that draws from the global generator
        with Work(seconds) as work:
            result = run(work)
        if not result.isfinite().all():
            raise ValueError("it gave NaN or infinite values")
        numbers = result.detach().float().cpu().numpy()
        if self.saved:
            self.saved.save(key, numbers, work.spent)
        return numbers, work.spent


def _rebuilt(finding: Finding) -> Tensor:
    """By the mask-aware attacks. Their scores rest on the truth, and so play no part."""
    attempts = [each for each in finding.attempts if each.mask_aware and each.attack != rounds.NAME]
    return torch.cat([torch.zeros(0), *(torch.from_numpy(each.images) for each in attempts)])
