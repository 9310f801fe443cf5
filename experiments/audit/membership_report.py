"""The parts of an audit's report that are about who was in an update."""

from typing import Any

import numpy as np

from flrsp.experiments.audit.findings import Finding
from flrsp.experiments.audit.membership import Membership
from flrsp.experiments.audit.verdict import Audit

MOST_CLASSES = 12
"""Of a class mix, the largest so many are listed."""


def rounds_of(result: Membership) -> str:
    if len(result.rounds) == 1:
        return str(result.rounds[0])
    return f"{len(result.rounds)} together"


def membership_rows(audit: Audit) -> list[list[Any]]:
    rows = []
    for result in audit.membership:
        ranking = result.ranking
        row = [
            rounds_of(result),
            result.client,
            result.attack,
            "{:.2f} ({:.2f} to {:.2f})".format(ranking.auc, *ranking.auc_interval),
            "{:.0%} ({:.0%} to {:.0%})".format(ranking.found_at_1pct, *ranking.found_interval),
            f"{ranking.members} and {ranking.others}",
            f"{ranking.chance:.1g}",
        ]
        rows.append([*row, f"{ranking.epsilon_at_least:.2f}"] if audit.claimed_epsilon else row)
    return rows


def class_mix_table(audit: Audit, finding: Finding) -> list[list[str]]:
    """A row of classes, one of recovered shares and, if they are known, one of true shares."""
    if not (mix := finding.class_mix):
        return []
    largest = np.maximum(mix.recovered, mix.true or 0)
    shown = np.sort(np.argsort(-largest, kind="stable")[:MOST_CLASSES])
    named = len(audit.classes) == len(mix.recovered)
    table = [["Class", *(audit.classes[label] if named else str(label) for label in shown)]]
    for title, shares in (("Recovered", mix.recovered), ("True", mix.true)):
        if shares:
            table.append([title, *(f"{shares[label]:.0%}" for label in shown)])
    return table
