"""The report of an audit."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from flrsp.experiments.audit import scoring
from flrsp.experiments.audit.findings import Attempt, Audit, Finding
from flrsp.experiments.pages.page import as_image, picture, write_page
from flrsp.storage.files import replacing

TEMPLATE = Path(__file__).with_suffix(".html")
GROUPS = 6


class Tile(NamedTuple):
    image: np.ndarray
    caption: str
    score: str = ""


def write_audit_report(audit: Audit, out: Path) -> None:
    """Write report.html, and strongest.png with the best reconstruction beside its original."""
    findings = sorted(audit.findings, key=lambda finding: not finding.leaks)
    values = {
        "audit": audit,
        "updates": [
            _entry(f, f"Round {f.round}, client {f.client}: {_outcome(f)}") for f in findings
        ],
        "examples": [_entry(f, f"Round {f.round}: {_outcome(f)}") for f in audit.examples],
        "controls": [
            _entry(f, f"Round {f.round}: {'passed' if f.proven() else 'failed'}")
            for f in audit.controls.values()
        ],
        "rule": scoring,
        "picture": picture,
    }
    write_page(out / "report.html", "FLRSP audit", TEMPLATE, values)
    if attacked := [finding for finding in findings if finding.attempts]:
        worst = max(attacked, key=lambda finding: (finding.leaks, finding.strongest.best_ssim))
        strip = as_image(np.concatenate([tile.image for tile in _groups(worst)[0]], 2))
        with replacing(out / "strongest.png") as file:
            strip.save(file, "png")


def _outcome(finding: Finding) -> str:
    if finding.leaks:
        return "leaks"
    return finding.problem or ("sealed" if finding.sealed else "nothing rebuilt")


def _label(attempt: Attempt) -> str:
    return f"{attempt.attack}, mask-{'aware' if attempt.mask_aware else 'blind'}"


def _entry(finding: Finding, title: str) -> dict[str, Any]:
    summary = f"{finding.images:,} image(s), {finding.withheld:.0%} of the values withheld."
    if finding.attempts:
        best = finding.strongest
        summary += f" Tried to rebuild {max(len(a.images) for a in finding.attempts)}."
        if best.score:
            rival = best.score.matches[0].best_stranger
            summary += f" Chance SSIM {best.score.chance_ssim:.2f}; best stranger {rival:.2f}."
    for membership in finding.membership:
        summary += (
            f" Membership, by {membership.attack}: AUC {membership.auc:.2f}, and "
            f"{membership.found_at_1pct:.0%} found at 1% false alarms."
        )
    rows = [
        (
            _label(attempt),
            len(attempt.images),
            f"{attempt.best_ssim:.2f}",
            f"{np.median([match.ssim for match in score.matches]):.2f}",
            f"{score.chance_ssim:.2f}",
            f"{max(match.best_stranger for match in score.matches):.2f}",
            f"{np.median([match.psnr for match in score.matches]):.1f} dB",
            f"{score.chance_psnr:.1f} dB",
            f"{attempt.seconds:.1f}",
        )
        for attempt in finding.attempts
        if (score := attempt.score)
    ]
    return {"title": title, "summary": summary, "groups": _groups(finding), "rows": rows}


def _groups(finding: Finding) -> list[list[Tile]]:
    """The strongest attack's best matches: the original, then mask-blind, then mask-aware."""
    if not finding.attempts:
        return []
    best = finding.strongest
    if not best.score:
        return [[Tile(image, _label(a))] for a in finding.attempts for image in a.images[:8]]
    others = [attempt for attempt in finding.attempts if attempt.mask_aware != best.mask_aware]
    groups = []
    for match in best.score.matches[: GROUPS if finding.leaks else GROUPS // 2]:
        original = scoring.unit(finding.originals[match.original])
        shown = [(match.ssim, best.images[match.guess], best)]
        if rivals := [(scoring.ssim(i, original), i, a) for a in others for i in a.images]:
            shown.append(max(rivals, key=lambda rival: rival[0]))
        shown.sort(key=lambda entry: entry[2].mask_aware)
        tiles = [Tile(image, _label(attempt), f"SSIM {ssim:.2f}") for ssim, image, attempt in shown]
        groups.append([Tile(original, "original"), *tiles])
    return groups
