"""Creating a run's folder, and preparing a stored run again."""

import hashlib
import os
import re
import secrets
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path

from flrsp.config.job import Start
from flrsp.config.reading import BY_FOLDER
from flrsp.config.settings import Settings
from flrsp.data.dataset import load
from flrsp.errors import BadInputError
from flrsp.experiments.run.preparation import Prepared, prepare
from flrsp.sealing.history import History
from flrsp.sealing.secret import Secret
from flrsp.storage.checkpoint import Checkpoint
from flrsp.storage.run_facts import RunFacts
from flrsp.storage.run_folder import RunFolder
from flrsp.storage.tensor_files import digest

LABEL_LENGTH, RUN_ID_BYTES = 24, 4
"""Sites know a run by its folder's name and a random part, so no two runs are one job."""


def start_run(settings: Settings, run: RunFolder) -> Prepared:
    run.require_unused()
    if settings.on_sites and settings.max_train:
        raise BadInputError("max-train cannot go with dataset=sites: a site uses all its images.")
    prepared = prepare(settings)
    label = re.sub("[^A-Za-z0-9]+", "-", run.path.name).strip("-")[:LABEL_LENGTH] or "run"
    job = prepared.job.model_copy(update={"run": f"{label}-{secrets.token_hex(RUN_ID_BYTES)}"})
    weights = prepared.first_broadcast().weights if job.sealed else None
    if weights is not None:
        job = job.model_copy(
            update={"start": Start(source=job.start.source, digest=digest(weights))}
        )
    prepared = replace(prepared, job=job)
    with run.creating(prepared.settings, prepared.facts()):
        if weights is not None:
            History.create(run.sealed, weights)
            if not settings.on_sites:
                Secret.new().write(run.secret)
    return prepared


def reopen_run(run: RunFolder) -> Prepared:
    """Prepare a stored run again. Refuse it if it is damaged, or if anything has changed."""
    settings, facts = run.settings(), run.facts()
    if edited := facts.edited_settings(settings):
        raise BadInputError(
            f"{run.path} cannot be resumed: {', '.join(edited)} in settings.toml must be as when "
            "the run started."
        )
    run.metrics()
    if not facts.job:  # release 0.1.0 had no sealing
        settings = _read_as_then(run, settings, facts).but({"sealed": False})
    if settings.sealed:
        History(run.sealed).parcel_for(None)
    elif run.checkpoint.exists():
        Checkpoint(run.checkpoint).load()
    prepared = prepare(settings, resuming=settings.sealed or run.checkpoint.exists())
    if changed := facts.changed_inputs(prepared.facts()):
        raise BadInputError(
            f"{run.path} cannot be resumed: its data or its model has changed since it started "
            f"({', '.join(changed)})."
        )
    if facts.job:
        recorded = {"run": facts.job.run, "start": facts.job.start}
    else:
        recorded = {"run": f"run-{hashlib.sha256(os.fsencode(run.path)).hexdigest()[:16]}"}
    return replace(prepared, job=prepared.job.model_copy(update=recorded))


def _read_as_then(run: RunFolder, settings: Settings, facts: RunFacts) -> Settings:
    """Release 0.1.0 knew no label tables, and read deep images over their type's whole range.
    Where that matters, the run's settings now say so."""
    if not Path(settings.dataset).is_absolute():
        return settings
    for labels, pixel_range in product(("", BY_FOLDER), ("", "0,65535", "0,1")):
        tried = settings.but({"labels": labels, "pixel-range": pixel_range})
        with suppress(BadInputError):
            if load(tried, facts.model.image_size).digest == facts.data_digest:
                if tried != settings:
                    run.write_settings(tried)
                return tried
    return settings
