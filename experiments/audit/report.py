"""The report of an audit."""

import sys
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from flrsp.errors import shell_command
from flrsp.experiments.audit import ranking, scoring
from flrsp.experiments.audit.advice import advice
from flrsp.experiments.audit.findings import Attempt, Finding
from flrsp.experiments.audit.gallery import groups_of, label_of, save_pictures
from flrsp.experiments.audit.membership import Membership
from flrsp.experiments.audit.membership_report import class_mix_table, membership_rows, rounds_of
from flrsp.experiments.audit.reach import has_dp
from flrsp.experiments.audit.verdict import Audit
from flrsp.experiments.pages.page import picture, write_page

TEMPLATE = Path(__file__).with_suffix(".html")
MOST_GROUPS = 6
NOT_COVERED = [
    "rounds and clients that are not listed above",
    "an attacker who combines updates to rebuild pictures, or chooses the weights",
    "what the final model remembers",
]


def write_audit_report(audit: Audit, out: Path, with_images: bool) -> None:
    findings = sorted(audit.findings, key=lambda finding: finding.pictures_leak, reverse=True)
    rungs = [(rung, has_dp(c.training)) for c in audit.controls.values() for rung in c.ladder]
    untested = [] if audit.tests_membership else ["whether an image's membership shows"]
    values = {
        "audit": audit,
        "with_images": with_images,
        "overview": _overview(audit),
        "advice": advice(audit),
        "side_by_side": _side_by_side(audit, findings, with_images),
        "membership": membership_rows(audit),
        "updates": [_update(audit, finding, with_images) for finding in findings],
        "controls": [
            _entry(rung, f"Round {rung.round}, control", with_images or is_public, most=1)
            for rung, is_public in rungs
        ],
        "leak_chance": scoring.LEAK_CHANCE,
        "membership_chance": ranking.LEAK_CHANCE,
        "not_covered": untested + NOT_COVERED,
        "record": {
            "Date": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
            "FLRSP": version("flrsp"),
            "Command": shell_command(Path(sys.argv[0]).name, *sys.argv[1:]),
            **{_where(f): f"SHA-256 {f.digest}" for f in findings if f.digest},
        },
        "picture": picture,
    }
    write_page(out / "report.html", "FLRSP audit", TEMPLATE, values)
    if with_images:
        save_pictures([finding for finding in audit.findings if finding.attempts], out)


def _where(finding: Finding) -> str:
    return f"Round {finding.round}, client {finding.client}"


def _overview(audit: Audit) -> list[list[Any]]:
    rows = []
    for finding in audit.findings:
        pictures: str = audit.images_verdict(finding)
        members: str = audit.membership_verdict(finding) if audit.tests_membership else "not tested"
        if finding.sealed and not finding.problem:
            pictures = members = "sealed"
        if finding.membership:
            members += _figures(max(finding.membership, key=lambda result: result.ranking.auc))
        rows.append([finding.round, finding.client, f"{finding.images:,}", pictures, members])
    by_auc = sorted(audit.across_rounds, key=lambda result: result.ranking.auc)
    for _, result in sorted({result.client: result for result in by_auc}.items()):
        members = "leaks" if result.ranking.leaks else "nothing more"
        rows.append([rounds_of(result), result.client, "", "", members + _figures(result)])
    return rows


def _figures(result: Membership) -> str:
    return f": AUC {result.ranking.auc:.2f}, {result.ranking.found_at_1pct:.0%} found"


def _side_by_side(audit: Audit, findings: list[Finding], with_images: bool) -> list[dict[str, Any]]:
    """The illustration, the run's own worst update, and the illustration sealed."""
    attacked = [finding for finding in findings if finding.attempts]
    if not (audit.examples and audit.sealed_example and attacked):
        return []
    own = attacked[0]
    panels = [
        ("One public image, masked", audit.examples[0], True),
        (f"This run: {_where(own).lower()}", own, False),
        ("The public image, sealed", audit.sealed_example, True),
    ]
    return [
        _entry(finding, title, with_images or is_public, most=1) | {"is_public": is_public}
        for title, finding, is_public in panels
    ]


def _update(audit: Audit, finding: Finding, with_images: bool) -> dict[str, Any]:
    entry = _entry(finding, _where(finding), with_images, MOST_GROUPS)
    if not finding.pictures_leak and (doubt := audit.doubt(finding)):
        entry["summary"] += f" It cannot be called clean: {doubt}."
    is_open = audit.tests_membership and audit.membership_verdict(finding) == "inconclusive"
    if is_open and not finding.problem:
        entry["summary"] += f" Membership is open: {audit.membership_doubt(finding)}."
    return entry | {"class_mix": class_mix_table(audit, finding)}


def _entry(finding: Finding, where: str, with_images: bool, most: int) -> dict[str, Any]:
    outcome = "a picture was recognised" if finding.pictures_leak else "no picture was recognised"
    images = "1 image" if finding.images == 1 else f"{finding.images:,} images"
    return {
        "where": where,
        "outcome": "sealed" if finding.sealed else outcome,
        "summary": f"{images}, {finding.withheld:.0%} of the values withheld.",
        "groups": groups_of(finding, most) if with_images else [],
        "rows": [_row(finding, attempt) for attempt in finding.attempts if attempt.score],
        "class_mix": [],
    }


def _row(finding: Finding, attempt: Attempt) -> list[Any]:
    assert attempt.score is not None
    score, best = attempt.score, attempt.matches[0]
    return [
        label_of(attempt),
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
