"""Putting candidates before a membership attack, and scoring its answer."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.stats import mannwhitneyu

from flrsp.attacks.base import Candidates
from flrsp.captures.truth import Truth
from flrsp.experiments.audit.lineup import unit
from flrsp.seeds import stream

MOST = 1000
"""Of members, and of others: enough to measure a rate of 1%."""
FALSE_ALARMS = 0.01
CHANCE = 0.001
"""Scores leak if guessing would rank the members so high less often than this."""


@dataclass(frozen=True)
class MembershipScore:
    attack: str
    auc: float
    found_at_1pct: float
    leaks: bool


def shuffled_candidates(truth: Truth, device: torch.device) -> tuple[Candidates, np.ndarray]:
    """The candidates for the attack, and for the scorer which of them are members."""
    assert truth.labels is not None
    generator = stream(0, "candidates")
    members = generator.permutation(len(truth.originals))[:MOST]
    others = len(truth.originals) + np.arange(min(MOST, len(truth.strangers)))
    chosen = generator.permutation(np.concatenate([members, others]))
    images = unit(np.concatenate([truth.originals, truth.strangers])[chosen])
    tensors = (torch.from_numpy(array).to(device) for array in (images, truth.labels[chosen]))
    return Candidates(*tensors), chosen < len(truth.originals)


def score_membership(attack: str, scores: np.ndarray, is_member: np.ndarray) -> MembershipScore:
    members, others = scores[is_member], scores[~is_member]
    test = mannwhitneyu(members, others, alternative="greater")
    threshold = np.quantile(others, 1 - FALSE_ALARMS, method="higher")
    return MembershipScore(
        attack,
        auc=float(test.statistic / (len(members) * len(others))),
        found_at_1pct=float((members > threshold).mean()),
        leaks=bool(test.pvalue < CHANCE),
    )
