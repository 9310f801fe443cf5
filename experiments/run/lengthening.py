"""Giving a stored run more rounds."""

from collections.abc import Mapping
from math import ceil
from typing import Any

from flrsp.config.privacy import TOLERANCE, epsilon, mechanism
from flrsp.config.settings import Settings
from flrsp.errors import BadInputError
from flrsp.experiments.run.preparation import Prepared
from flrsp.experiments.run.start import reopen_run
from flrsp.model.model_file import read_model
from flrsp.storage.checkpoint import Checkpoint
from flrsp.storage.documents import write_document
from flrsp.storage.run_folder import RunFolder

KEYS = ("rounds", "dp-epsilon", "capture-rounds")


def lengthen(run: RunFolder, changes: Mapping[str, Any]) -> None:
    """Record the new length. The learning rate then follows the longer run's schedule."""
    if others := sorted(set(changes) - set(KEYS)):
        raise BadInputError(f"A resumed run keeps its {others[0]}. It takes {', '.join(KEYS)}.")
    before = run.settings()
    after = before.but(changes)
    if after == before:
        return
    if after.rounds <= before.rounds:
        raise BadInputError(f"{run.path} has rounds={before.rounds}. Give a larger number.")
    if before.on_sites or before.sealed:
        raise BadInputError(
            "Sites approve a job for its number of rounds, and sealing keys depend on it. Start a "
            "new run with this one's model as initial-weights."
        )
    prepared, facts = reopen_run(run), run.facts()
    after = run.settings().but(changes)  # reopening may have brought them up to date
    _require_budget(prepared, after, facts.client_images or ())
    if run.report.exists() and not run.checkpoint.exists():  # as a study leaves it
        weights = prepared.layout.flatten(read_model(run.model)[0]).numpy()
        Checkpoint(run.checkpoint).save(before.rounds, weights)
    training = prepared.job.training.but({"rounds": after.rounds, "dp-epsilon": after.dp_epsilon})
    job = prepared.job.model_copy(update={"training": training})
    run.report.unlink(missing_ok=True)
    write_document(
        run.facts_file, facts.model_copy(update={"job": job, "started_with": after.values()})
    )
    run.write_settings(after)


def _require_budget(prepared: Prepared, after: Settings, sizes: tuple[int, ...]) -> None:
    """The new rounds may have no more noise than the old ones had. The whole run is then at least
    as private as if all had the new noise, which is what its epsilon is reckoned from."""
    before = prepared.job.training
    if not before.dp_epsilon:
        if after.dp_epsilon:
            raise BadInputError("This run started without DP, so no dp-epsilon can cover it.")
        return
    if not after.dp_epsilon:
        raise BadInputError("This run started with DP, so it cannot go on without.")
    needed, has_more_noise = 0.0, False
    for images in set(sizes) - {0}:
        old = mechanism(before, images)
        needed = max(needed, epsilon([old.spending(after.rounds)], before.dp_delta))
        has_more_noise |= mechanism(after, images).noise_multiplier > old.noise_multiplier
    if has_more_noise or after.dp_epsilon <= before.dp_epsilon:
        enough = ceil(100 * max(needed, before.dp_epsilon) * (1 + 2 * TOLERANCE)) / 100
        raise BadInputError(
            f"{after.rounds} rounds spend more than dp-epsilon={after.dp_epsilon:g}. If you accept "
            f"that, add dp-epsilon={enough:g} or more."
        )
