"""The pictures of an audit: which are shown, and their files."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from flrsp.experiments.audit import scoring
from flrsp.experiments.audit.findings import Attempt, Finding
from flrsp.experiments.audit.lineup import unit
from flrsp.experiments.pages.page import as_image
from flrsp.storage.files import replacing, writing

MOST_UNSCORED = 8


class Tile(NamedTuple):
    image: np.ndarray
    caption: str
    score: str = ""


def label_of(attempt: Attempt) -> str:
    return f"{attempt.attack}, mask-{'aware' if attempt.mask_aware else 'blind'}"


def groups_of(finding: Finding, most: int) -> list[list[Tile]]:
    """The strongest attack's best matches: the original, then mask-blind, then mask-aware."""
    if not finding.attempts:
        return []
    best = finding.strongest
    if not best.score:
        return [[Tile(i, label_of(a))] for a in finding.attempts for i in a.images[:MOST_UNSCORED]]
    recognised = [m for m in best.matches if finding.chance_of(m.chance) < scoring.LEAK_CHANCE]
    others = [attempt for attempt in finding.attempts if attempt.mask_aware != best.mask_aware]
    groups = []
    for match in recognised[:most] or best.matches[:1]:
        original = unit(finding.originals[match.original])
        rivals = [(m, a) for a in others for m in a.matches if m.original == match.original]
        shown = [(match, best), *sorted(rivals, key=lambda rival: rival[0].similarity)[-1:]]
        tiles = [Tile(original, "original" if recognised else "nearest original")]
        for each, attempt in sorted(shown, key=lambda pair: pair[1].mask_aware):
            image = scoring.at_side(attempt.images[[each.guess]], original.shape[-1])[0]
            tiles.append(Tile(image, label_of(attempt), f"SSIM {each.ssim:.2f}"))
        groups.append(tiles)
    return groups


def save_pictures(findings: list[Finding], out: Path) -> None:
    """Every reconstruction, and the best one beside its original."""
    for number, finding in enumerate(findings):  # a client's name is not fit for a path
        folder = out / "reconstructions" / f"round-{finding.round}-update-{number}"
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        for position, attempt in enumerate(finding.attempts):
            name = "".join(char if char.isalnum() else "-" for char in attempt.attack)
            for index, image in enumerate(attempt.images):
                _save(image, folder / f"{position}-{name}-{index}.png")
    if findings:
        worst = max(findings, key=lambda f: (f.pictures_leak, f.strongest.best_ssim))
        _save(
            np.concatenate([tile.image for tile in groups_of(worst, 1)[0]], 2),
            out / "strongest.png",
        )


def _save(image: np.ndarray, path: Path) -> None:
    with replacing(path) as file:
        as_image(image).save(file, "png")
