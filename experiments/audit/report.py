"""The report of an audit."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from flrsp.experiments.audit import scoring
from flrsp.experiments.audit.findings import Attempt, Audit, Finding
from flrsp.experiments.pages.page import as_image, picture, write_page
from flrsp.storage.files import replacing

BODY = """
{% macro show(entry) %}
<p class="note">{{ entry.summary }}</p>
<div class="pictures">{% for group in entry.groups %}<div>{% for tile in group %}
<figure><img alt="{{ tile.caption }}" src="{{ picture(tile.image) }}">
<figcaption>{{ tile.caption }}{% if tile.score %}<br><b>{{ tile.score }}</b>{% endif %}
</figcaption></figure>{% endfor %}</div>{% endfor %}</div>
{% if entry.rows %}<details><summary class="note">Scores of every attack</summary>
<div class="scroll"><table><tr><th>Attack</th><th>Tried</th><th>Best SSIM</th><th>Median SSIM</th>
<th>Chance</th><th>Best stranger</th><th>Median PSNR</th><th>Chance</th><th>Seconds</th></tr>
{% for row in entry.rows %}<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>{% endfor %}
</table></div></details>{% endif %}
{% endmacro %}
<p class="lead {{ audit.verdict }}"><b>{{ audit.verdict }}.</b> {{ audit.sentence }}</p>
<h2>Captured updates</h2>
{% for entry in updates %}<h3>{{ entry.title }}</h3>{{ show(entry) }}{% endfor %}
{% if examples %}<h2>For comparison: one image under the same mask</h2>
<p>This update was not part of the run. It is the gradient of one public photograph on the run's
weights, with the mask as its only defence.</p>
{% for entry in examples %}<h3>{{ entry.title }}</h3>{{ show(entry) }}{% endfor %}{% endif %}
{% if controls %}<h2>Controls</h2>
<p>Finding nothing counts only if the same attack rebuilds one undefended image on the same
weights.</p>
{% for entry in controls %}<h3>{{ entry.title }}</h3>{{ show(entry) }}{% endfor %}{% endif %}
<h2>What the attacker was assumed to know</h2>
<p>The global model, the settings below, and one client's update with its mask and its number of
images. A <i>mask-blind</i> attack takes withheld values for zeros; a <i>mask-aware</i> one takes
them for unknown. No attack saw an original or a label, or combined several updates.</p>
<p>Reconstructions are matched to originals one to one. <i>Chance</i> is the same matching against
as many images that were not in the update. A reconstruction counts as a leak if its SSIM is
{{ rule.MARGIN }} above that of the best such stranger; or if it is at least {{ rule.CLOSE }}
and above every one of {{ rule.OUTNUMBER }} strangers for each original.</p>
{{ facts(audit.knowledge) }}
"""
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
    write_page(out / "report.html", "FLRSP audit", BODY, values)
    if attacked := [finding for finding in findings if finding.attempts]:
        worst = max(attacked, key=lambda finding: (finding.leaks, finding.strongest.best_ssim))
        strip = as_image(np.concatenate([tile.image for tile in _groups(worst)[0]], 2))
        with replacing(out / "strongest.png") as scratch:
            strip.save(scratch, "png")


def _outcome(finding: Finding) -> str:
    return "leaks" if finding.leaks else finding.problem or "nothing rebuilt"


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
