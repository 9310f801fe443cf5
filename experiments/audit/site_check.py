"""Auditing the very update that a site would send, and telling what its policy says of it."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from flrsp.captures.capture import Broadcast, Capture, Recipe
from flrsp.clients.client import FlrspClient
from flrsp.clients.site.images import holdings_at, survey
from flrsp.clients.site.policy import permit_images, permit_job
from flrsp.clients.workbench import Workbench
from flrsp.config.job import Job
from flrsp.config.reading import Reading
from flrsp.config.settings import Settings
from flrsp.config.site import Site
from flrsp.errors import BadInputError, RefusalError
from flrsp.experiments.audit.auditor import Auditor, OnProgress
from flrsp.experiments.audit.options import AuditOptions
from flrsp.experiments.audit.verdict import Audit
from flrsp.experiments.run.preparation import prepare
from flrsp.model.build import build
from flrsp.plugins import plugin_label
from flrsp.seeds import fresh_seed


def settings_of(job: Job, site: Site) -> dict[str, Any]:
    """The words that would ask for a job, with the site's own copies of its plug-ins."""
    if job.start.source == "file":
        raise BadInputError("This job starts from the server's own weights. Give its settings.")
    permit_job(site, job)  # so that no code is named but the site's own
    own = {plugin_label(reference): reference for reference in site.plugins}
    return job.training.values() | {
        "defence": [own[label] for label in job.training.defence],
        "model": own.get(job.model.name, job.model.name),
        "model-args": job.model.arguments,
        "image-size": job.model.image_size,
        "first-block": job.model.first_block,
        "pretrained": job.start.source == "pretrained",
        "classes": job.classes,
        "seed": job.seed,
        "pixel-range": job.model.reading.pixel_range,
        "page": job.model.reading.page,
        "bands": job.model.reading.bands,
    }


def check_site(
    site: Site,
    values: Mapping[str, Any],
    out: Path,
    options: AuditOptions,
    on_progress: OnProgress,
    say: Callable[[str], None],
) -> Audit:
    """It audits the update before sealing, which is what a fellow site and the server could read
    together."""
    deployed = {"dataset": "sites", "clients": 1, "sealed": False, "labels": "", "validation": ""}
    typed = Settings.parse(values)
    own = survey(site, Reading.of(typed))
    found = {"classes": typed.classes or own.classes, "pixel-range": own.about.reading.pixel_range}
    prepared = prepare(typed.but(found | deployed))
    job, plugins = prepared.job, prepared.settings.plugins
    holdings = holdings_at(site, job)
    try:
        permit_images(site, job.training, len(holdings.train))
    except RefusalError as error:
        if not len(holdings.train):
            raise BadInputError(f"{site.data} has no images to train on.") from None
        say(f"A site would refuse this job: {error.in_full}.")
    weights = prepared.first_broadcast().weights
    recipe = Recipe.of(job.training, holdings.dataset.side)
    sent = Broadcast(
        1, prepared.layout, weights, job.model, recipe, partial(build, job.model, plugins)
    )
    bench = Workbench(job, holdings.dataset, values.get("device") or site.device, plugins)
    client = FlrspClient(bench, holdings, fresh_seed())
    capture = Capture(sent, site.name, client.update(weights, 1)[0])
    auditor = Auditor(options, out, 1, 1, on_progress)
    auditor.audit.classes = job.classes
    auditor.examine_round(sent, [(capture, client.truth())])
    return auditor.finish()
