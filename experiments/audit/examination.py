"""Running the attacks on one update. An attack gets the capture; the scorer gets the truth."""

import time
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from flrsp.attacks.base import Attack, Cost, InversionAttack, MembershipAttack
from flrsp.attacks.target import Target
from flrsp.captures.capture import Capture
from flrsp.captures.truth import Truth
from flrsp.errors import BadInputError
from flrsp.experiments.audit.findings import Attempt, Finding
from flrsp.experiments.audit.membership import score_membership, shuffled_candidates
from flrsp.experiments.audit.scoring import score

QUOTED = 200
"""Characters of a failed attack's error."""


def examine(
    capture: Capture,
    truth: Truth | None,
    attacks: Sequence[Attack],
    seconds: float,
    device: torch.device,
    until_proven: Sequence[Finding] = (),
) -> Finding:
    """For a control, `until_proven` are the findings that it has to vouch for."""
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
    target = Target(capture, device)
    if truth and not len(truth.strangers):
        truth = None
    queue = _queue(attacks, target, strongest_first=bool(until_proven))
    for position, (attack, cost) in enumerate(queue):
        shares_left = sum(later.share for _, later in queue[position:])
        allowed = (deadline - time.monotonic()) * cost.share / shares_left
        try:
            if isinstance(attack, InversionAttack):
                _invert(attack, target, truth, allowed, finding)
            elif isinstance(attack, MembershipAttack):
                _infer_membership(attack, target, truth, allowed, finding)
        except Exception as error:  # an unusual layer, memory, a plug-in's bug: others may work
            finding.problem = f"the {attack.name} attack failed ({repr(error)[:QUOTED]})"
        if until_proven and all(finding.vouches_for(other) for other in until_proven):
            break
    if not queue:
        finding.problem = "no attack applies to it, or it carries no signal"
    elif not truth:
        finding.problem = "there are no originals to compare with, so look at the pictures"
    elif not finding.attempts and not finding.problem:
        finding.problem = "no attack that rebuilds pictures ran on it"
    return finding


def _queue(
    attacks: Sequence[Attack], target: Target, strongest_first: bool
) -> list[tuple[Attack, Cost]]:
    """The attacks that apply, with their costs, in the order in which they run."""
    has_aware_twin = {attack.name for attack in attacks if attack.mask_aware}
    queue = []
    for attack in attacks:
        if not attack.applies(target):
            continue
        cost = attack.cost(target)
        repeats_twin = not (target.is_masked or attack.mask_aware) and attack.name in has_aware_twin
        if cost.closed_form or not repeats_twin:
            queue.append((attack, cost))
    if strongest_first:
        return sorted(queue, key=lambda entry: entry[1].share, reverse=True)
    closed_forms = [entry for entry in queue if entry[1].closed_form]
    return closed_forms + [entry for entry in queue if not entry[1].closed_form]


def _invert(
    attack: InversionAttack, target: Target, truth: Truth | None, seconds: float, finding: Finding
) -> None:
    started = time.monotonic()
    images = _numbers(attack.reconstruct(target, seconds))
    if images.shape[1:] != target.shape or not len(images):
        raise ValueError(f"it gave the shape {images.shape} for images of {target.shape}")
    took = time.monotonic() - started
    result = score(images, truth) if truth else None
    finding.attempts.append(Attempt(attack.name, attack.mask_aware, images, took, result))
    if truth and result:
        finding.originals |= {
            m.original: truth.originals[m.original].copy() for m in result.matches
        }


def _infer_membership(
    attack: MembershipAttack, target: Target, truth: Truth | None, seconds: float, finding: Finding
) -> None:
    if not truth or truth.labels is None:
        finding.problem = f"the {attack.name} attack needs originals whose labels are known"
        return
    candidates, is_member = shuffled_candidates(truth, target.device)
    scores = _numbers(attack.score(target, candidates, seconds))
    if scores.shape != is_member.shape:
        raise ValueError(f"it gave the shape {scores.shape} for {len(is_member)} candidates")
    finding.membership.append(score_membership(attack.name, scores, is_member))


def _numbers(result: Tensor) -> np.ndarray:
    if not result.isfinite().all():
        raise ValueError("it gave NaN or infinite values")
    return result.detach().float().cpu().numpy()
