"""Examining a sealed update. There is nothing to attack, so it is tested for looking random."""

import numpy as np
from scipy.stats import chisquare

from flrsp.captures.capture import Capture
from flrsp.experiments.audit.findings import Finding
from flrsp.storage.tensor_files import digest
from flrsp.updates.update import CHUNK, SealedUpdate

CHANCE = 1e-7
"""For each of the eight tests, so that about one sealed update in a million fails by chance."""
FEWEST_WORDS = 5 * 256
"""The chi-squared test needs about five expected in each of its bins."""


def examine_sealed(capture: Capture) -> Finding:
    update = capture.update
    withheld = 1 - len(update.values) / max(update.size, 1)
    finding = Finding(capture.sent.round, capture.client, update.examples, withheld, sealed=True)
    finding.digest = digest(update.values, update.bitmap)
    if not isinstance(update, SealedUpdate) or update.values.dtype != np.uint32:
        finding.problem = "its round is marked as sealed, but it holds plain values"
    elif len(update.values) <= FEWEST_WORDS:
        finding.problem = "it is sealed, but too short to test whether its values look uniform"
    elif not looks_uniform(update.values):
        finding.problem = "it is marked as sealed, but its values do not look uniform"
    return finding


def looks_uniform(words: np.ndarray) -> bool:
    """Each of the four bytes of the words, and of the differences between neighbours."""
    for series in (words, np.diff(words)):
        columns = np.ascontiguousarray(series).view(np.uint8).reshape(-1, 4)
        counts = np.zeros((4, 256), np.int64)
        for start in range(0, len(columns), CHUNK):
            counts += [
                np.bincount(byte, minlength=256) for byte in columns[start : start + CHUNK].T
            ]
        if chisquare(counts, axis=1).pvalue.min() < CHANCE:
            return False
    return True
