"""The report of an audit."""

import sys
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from flrsp.errors import shell_command
from flrsp.experiments.audit import scoring
from flrsp.experiments.audit.advice import advice
from flrsp.experiments.audit.findings import Attempt, Finding
from flrsp.experiments.audit.lineup import unit
from flrsp.experiments.audit.verdict import Audit
from flrsp.experiments.pages.page import as_image, picture, write_page
from flrsp.storage.files import replacing, writing

TEMPLATE = Path(__file__).with_suffix(".html")
MOST_GROUPS = 6
MOST_UNSCORED = 8
NOT_COVERED = [
    "rounds and clients that are not listed above",
    "an attacker who combines updates or chooses the weights",
    "what the final model remembers",
]


class Tile(NamedTuple):
    image: np.ndarray
    caption: str
    score: str = ""


def write_audit_report(audit: Audit, out: Path, with_images: bool) -> None:
    findings = sorted(audit.findings, key=lambda finding: finding.leaks, reverse=True)
    rungs = [(rung, not c.has_dp) for c in audit.controls.values() for rung in c.ladder]
    untested = [] if "membership" in audit.verdicts else ["whether an image's membership shows"]
    values = {
        "audit": audit,
        "with_images": with_images,
        "overview": [_overview(audit, finding) for finding in audit.findings],
        "advice": advice(audit),
        "updates": [
            _entry(
                f,
                f"Round {f.round}, client {f.client}",
                with_images,
                audit.doubt(f) if not f.pictures_leak else "",
            )
            for f in findings
        ],
        "controls": [
            _entry(rung, f"Round {rung.round}, control", with_images or not is_private, most=1)
            for rung, is_private in rungs
        ],
        "examples": [_entry(f, "A public photograph", True) for f in audit.examples],
        "leak_chance": scoring.LEAK_CHANCE,
        "not_covered": untested + NOT_COVERED,
        "record": {
            "Date": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
            "FLRSP": version("flrsp"),
            "Command": shell_command(Path(sys.argv[0]).name, *sys.argv[1:]),
            **{
                f"Round {f.round}, client {f.client}": f"SHA-256 {f.digest}"
                for f in findings
                if f.digest
            },
        },
        "picture": picture,
    }
    write_page(out / "report.html", "FLRSP audit", TEMPLATE, values)
    if with_images:
        _save_pictures([finding for finding in audit.findings if finding.attempts], out)


def _save_pictures(findings: list[Finding], out: Path) -> None:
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
            np.concatenate([tile.image for tile in _groups(worst, 1)[0]], 2), out / "strongest.png"
        )


def _save(image: np.ndarray, path: Path) -> None:
    with replacing(path) as file:
        as_image(image).save(file, "png")


def _overview(audit: Audit, finding: Finding) -> list[Any]:
    pictures: str = audit.images_verdict(finding)
    if finding.sealed and not finding.problem:
        pictures = "sealed"
    membership = "not tested"
    if finding.membership:
        best = max(finding.membership, key=lambda score: score.auc)
        membership = (
            f"{'leaks' if finding.membership_leaks else 'no-leak-found'}, AUC {best.auc:.2f}"
        )
    return [finding.round, finding.client, f"{finding.images:,}", pictures, membership]


def _label(attempt: Attempt) -> str:
    return f"{attempt.attack}, mask-{'aware' if attempt.mask_aware else 'blind'}"


def _entry(
    finding: Finding, where: str, with_images: bool, doubt: str = "", most: int = MOST_GROUPS
) -> dict[str, Any]:
    outcome = "a picture was recognised" if finding.pictures_leak else "no picture was recognised"
    summary = f"{finding.images:,} image(s), {finding.withheld:.0%} of the values withheld."
    if doubt:
        summary += f" It cannot be called clean: {doubt}."
    for membership in finding.membership:
        summary += (
            f" Membership, by {membership.attack}: AUC {membership.auc:.2f}, and "
            f"{membership.found_at_1pct:.0%} found at 1% false alarms."
        )
    return {
        "title": f"{where}: {'sealed' if finding.sealed else outcome}",
        "summary": summary,
        "groups": _groups(finding, most) if with_images else [],
        "rows": [_row(finding, attempt) for attempt in finding.attempts if attempt.score],
    }


def _row(finding: Finding, attempt: Attempt) -> list[Any]:
    assert attempt.score is not None
    score, best = attempt.score, attempt.matches[0]
    return [
        _label(attempt),
        len(attempt.images),
        f"{best.similarity:.2f}",
        f"{best.best_stranger_similarity:.2f}",
        f"{finding.chance_of(best.chance):.1g}",
        f"{attempt.best_ssim:.2f}",
        f"{np.median([match.ssim for match in score.matches]):.2f}",
        f"{score.chance_ssim:.2f}",
        f"{np.median([match.psnr for match in score.matches]):.1f} dB",
        f"{score.chance_psnr:.1f} dB",
        f"{attempt.seconds:.1f}",
    ]


def _groups(finding: Finding, most: int) -> list[list[Tile]]:
    """The strongest attack's best matches: the original, then mask-blind, then mask-aware."""
    if not finding.attempts:
        return []
    best = finding.strongest
    if not best.score:
        return [[Tile(i, _label(a))] for a in finding.attempts for i in a.images[:MOST_UNSCORED]]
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
            tiles.append(Tile(image, _label(attempt), f"SSIM {each.ssim:.2f}"))
        groups.append(tiles)
    return groups
