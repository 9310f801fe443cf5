"""Putting candidates before a membership attack, and adding up its answers over rounds."""

import hashlib
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flrsp.captures.truth import Truth
from flrsp.experiments.audit.ranking import Ranking, rank
from flrsp.seeds import stream

MOST = 500
"""Of members, and of others."""
ENOUGH = 100
"""Of each, to see a rate of 1% at all. Fewer cannot show that an update is clean."""
LARGE_CLASS = 20
"""A class with so many candidates is compared within itself."""


class Candidate(NamedTuple):
    picture: bytes
    """Its digest, by which it is found again in another round."""
    label: int
    is_member: bool


@dataclass(frozen=True)
class Membership:
    """One attack's scores for one client's candidates."""

    attack: str
    rounds: tuple[int, ...]
    client: str
    scores: dict[Candidate, float]
    ranking: Ranking
    weakness: str = ""
    """Why it would mean little if these scores showed nothing."""


def draw_candidates(truth: Truth) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
    """Shuffled images, their labels if those are known, and which of them are members."""
    generator, count = stream(0, "candidates"), len(truth.originals)
    members = generator.permutation(count)[:MOST]
    others = count + np.arange(min(len(truth.strangers), MOST, max(ENOUGH, 2 * count)))
    chosen = generator.permutation(np.concatenate([members, others]))
    images = np.concatenate([truth.originals, truth.strangers[: len(others)]])[chosen]
    return images, None if truth.labels is None else truth.labels[chosen], chosen < count


def weakness(truth: Truth, images_in_update: int) -> str:
    if truth.labels is None:
        return "the labels of the originals are not known"
    if len(truth.originals) > images_in_update:
        return "not all of the originals were in this update"
    if min(len(truth.originals), len(truth.strangers)) < ENOUGH:
        return f"a membership test needs {ENOUGH} originals and as many strangers"
    return ""


def by_candidate(
    images: np.ndarray, labels: np.ndarray, is_member: np.ndarray, scores: np.ndarray
) -> dict[Candidate, float]:
    """Copies of a picture count once, since they are one piece of evidence."""
    return {
        Candidate(hashlib.sha256(image.tobytes()).digest(), int(label), bool(member)): float(score)
        for image, label, member, score in zip(images, labels, is_member, scores, strict=True)
    }


def ranking_of(scores: dict[Candidate, float]) -> Ranking:
    """Each class is centred and scaled on its own, so that knowing a class is not a leak."""
    values, labels = np.array(list(scores.values())), np.array([c.label for c in scores])
    counts = Counter(labels.tolist())
    groups = np.array([label if counts[label] >= LARGE_CLASS else -1 for label in labels])
    for group in np.unique(groups):
        own = values[groups == group]
        values[groups == group] = (own - np.median(own)) / (own.std() or 1)
    is_member = np.array([candidate.is_member for candidate in scores])
    return rank(values[is_member], values[~is_member])


def across_rounds(singles: list[Membership]) -> list[Membership]:
    """For each client and attack, the sum of all rounds' scores.

    It covers the images that were members in every round, or in none. Under FedSGD each round has
    another batch, so there may be no such members.
    """
    series = defaultdict(list)
    for single in singles:
        series[single.client, single.attack].append(single)
    sums = []
    for (client, attack), rounds in series.items():
        common = [c for c in rounds[0].scores if all(c in each.scores for each in rounds)]
        if len(rounds) > 1 and len({candidate.is_member for candidate in common}) == 2:
            table = np.array([[each.scores[c] for c in common] for each in rounds])
            total = (table / table.std(1, keepdims=True).clip(min=1e-30)).sum(0)
            scores = dict(zip(common, total.tolist(), strict=True))
            numbers = tuple(number for each in rounds for number in each.rounds)
            sums.append(Membership(attack, numbers, client, scores, ranking_of(scores)))
    return sums
