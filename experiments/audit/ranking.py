"""How well scores tell members from other images, and how sure one can be of that."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit
from scipy.stats import beta, hypergeom, mannwhitneyu, norm

from flrsp.seeds import stream

FALSE_ALARMS = 0.01
LEAK_CHANCE = 0.001
"""Scores leak if guessing would rank the members so high less often than this."""
DOUBT_CHANCE = 0.05
"""Up to here it is too near to call."""
HARMLESS_AUC = 0.55
"""The least that 500 members and 500 others can usually tell from chance."""
TOP = 0.05
"""The share of the candidates in which a few exposed members show, while the rest stay hidden."""
CONFIDENCE = 0.95
DRAWS = 4000
"""For an interval that has no formula."""
Interval = tuple[float, float]


@dataclass(frozen=True)
class Ranking:
    members: int
    others: int
    auc: float
    auc_interval: Interval
    found_at_1pct: float
    found_interval: Interval
    chance: float
    """That guessing does as well."""
    epsilon_at_least: float

    @property
    def leaks(self) -> bool:
        return self.chance < LEAK_CHANCE

    @property
    def too_near_to_call(self) -> bool:
        return LEAK_CHANCE <= self.chance < DOUBT_CHANCE

    @property
    def may_hide_a_leak(self) -> bool:
        return self.auc_interval[1] > HARMLESS_AUC


def rank(members: np.ndarray, others: np.ndarray) -> Ranking:
    overall = mannwhitneyu(members, others, alternative="greater")
    auc = float(overall.statistic / (len(members) * len(others)))
    threshold = np.quantile(others, 1 - FALSE_ALARMS, method="higher")
    # From the highest score down. In a tie the others come first, so a tie is never evidence.
    order = np.argsort(-np.concatenate([others, members]), kind="stable")
    members_so_far = np.cumsum(order >= len(others))
    top = max(1, round(TOP * len(order)))
    at_the_top = hypergeom.sf(members_so_far[top - 1] - 1, len(order), len(members), top)
    return Ranking(
        members=len(members),
        others=len(others),
        auc=auc,
        auc_interval=_auc_interval(auc, len(members), len(others)),
        found_at_1pct=float((members > threshold).mean()),
        found_interval=_found_interval(members, others),
        chance=float(min(1, 2 * min(overall.pvalue, at_the_top))),  # each test had its own try
        epsilon_at_least=_epsilon_at_least(members_so_far),
    )


def _auc_interval(auc: float, members: int, others: int) -> Interval:
    """Method 5 of Newcombe (Statistics in Medicine 25, 2006), which also holds near 0 and 1."""
    true = np.append(np.linspace(0, 1, 10_001), auc)
    spread = 1 + ((members + others) / 2 - 1) * ((1 - true) / (2 - true) + true / (1 + true))
    deviation = np.sqrt(true * (1 - true) * spread / (members * others))
    plausible = true[np.abs(true - auc) <= norm.ppf((1 + CONFIDENCE) / 2) * deviation]
    return float(plausible.min()), float(plausible.max())


def _found_interval(members: np.ndarray, others: np.ndarray) -> Interval:
    """Two things are uncertain: where the threshold for 1% lies, and the share above it."""
    generator = stream(0, "interval")
    above = generator.binomial(len(others) - 1, FALSE_ALARMS, DRAWS)
    found = (members > np.sort(others)[::-1][above, None]).sum(1)
    shares = generator.beta(found + 0.5, len(members) - found + 0.5)  # Jeffreys's interval
    low, high = np.quantile(shares, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)


def _epsilon_at_least(members_so_far: np.ndarray) -> float:
    """Under DP, a guess that an image is a member beats the prior odds by e^epsilon at the most
    (Steinke, Nasr and Jagielski, "Privacy Auditing with One (1) Training Run", NeurIPS 2023).

    The guesses are the top 2, 4, 8 ... candidates, and these tries share the chance of error.
    """
    count = len(members_so_far)
    guesses = 2 ** np.arange(1, count.bit_length())
    right, error = members_so_far[guesses - 1], (1 - CONFIDENCE) / len(guesses)
    precision = np.nan_to_num(beta.ppf(error, right, guesses - right + 1))  # Clopper and Pearson
    return float(max(0, logit(precision.max()) - logit(members_so_far[-1] / count)))
