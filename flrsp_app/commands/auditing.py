"""`flrsp audit` and `check`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flrsp.config.files import read_words
from flrsp.config.site import Site
from flrsp.experiments.audit.options import AuditOptions
from flrsp.memory import importing_quickly
from flrsp.storage.run_folder import RunFolder
from flrsp.storage.site_folder import SiteFolder
from flrsp_app.commands.arguments import Out, Run, Words, read_settings
from flrsp_app.console import progress_bar, say

if TYPE_CHECKING:
    from flrsp.experiments.audit.verdict import Audit

Budget = Annotated[
    float | None, typer.Option(help="Work for all attacks, in seconds. Default: 30 an update.")
]
Attacks = Annotated[
    list[str] | None,
    typer.Option(help="Run only this attack, or your own as file.py:name; repeatable."),
]
Images = Annotated[bool, typer.Option(help="Show private pictures in the results.")]


def audit(
    run: Run,
    out: Out,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE.toml] [KEY=VALUE ...]",
            help="Your model, or another app.",
        ),
    ] = None,
    budget: Budget = None,
    attack: Attacks = None,
    images: Images = True,
    updates: Annotated[
        int | None, typer.Option(help="Only the first so many of each round.")
    ] = None,
) -> None:
    """Attack a run's captured updates. Exits 3 on a leak, and 4 if inconclusive."""
    options = AuditOptions.parse(
        {"budget": budget, "attacks": attack or (), "images": images, "updates": updates}
    )
    from flrsp.experiments.audit.saved import require_free

    require_free(out)
    with importing_quickly():
        from flrsp.experiments.audit.runs import audit_run

    typed = read_words(words or [])
    with progress_bar("Auditing") as show:
        result = audit_run(RunFolder(run), out, options, show, typed)
    _conclude(result, out)


def check(
    out: Out,
    words: Words = None,
    site: Annotated[
        Path | None, typer.Option(help="A site's folder. With no settings, its waiting job.")
    ] = None,
    budget: Budget = None,
    attack: Attacks = None,
    images: Images = True,
) -> None:
    """Audit the first update that a site would send from its images, with no server."""
    values = read_words(words or [])
    settings = read_settings(words, {"clients": 1})
    options = AuditOptions.parse({"budget": budget, "attacks": attack or (), "images": images})
    from flrsp.experiments.audit.saved import require_free

    require_free(out)
    with importing_quickly():
        from flrsp.clients.site.approval import waiting_job
        from flrsp.experiments.audit.check import check_update
        from flrsp.experiments.audit.site_check import check_site, settings_of

    folder = Path(settings.dataset)
    is_named = not folder.is_absolute() or folder.is_file()
    simulates = settings.clients > 1 or settings.max_train or is_named
    with progress_bar("Training one round") as show:
        if site:
            own = SiteFolder(site).site()
            values = values or settings_of(waiting_job(SiteFolder(site)), own)
            result = check_site(own, values, out, options, show, say)
        elif simulates:
            result = check_update(settings, out, options, show)
        else:
            labelling = {"labels": settings.labels, "label-column": settings.label_column}
            own = Site.parse({"name": "0", "data": settings.dataset, **labelling})
            result = check_site(own, values, out, options, show, say)
    _conclude(result, out)


def _conclude(result: "Audit", out: Path) -> None:
    say(f"Verdict: {result.verdict}. {result.sentence}")
    say(f"Report: {out.resolve() / 'report.html'}")
    raise typer.Exit({"no-leak-found": 0, "leaks": 3, "inconclusive": 4}[result.verdict])
