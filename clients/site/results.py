"""What a site keeps for itself: its scores, the final model, and updates to audit."""

import json
from collections.abc import Callable

import numpy as np

from flrsp.captures.capture import Broadcast, Recipe
from flrsp.captures.files import write_round
from flrsp.captures.truth import write_truth
from flrsp.clients.client import FlrspClient
from flrsp.clients.workbench import Workbench
from flrsp.config.job import Job
from flrsp.errors import DIVERGED, RefusalError
from flrsp.model.model_file import write_model
from flrsp.sealing.seal import Unsealed
from flrsp.storage.documents import write_document
from flrsp.storage.files import append_line
from flrsp.storage.run_folder import RunFolder
from flrsp.storage.site_folder import SiteFolder

Say = Callable[[str], None]


def keep_scores(
    folder: SiteFolder, job: Job, server_round: int, scores: dict[str, float | None], say: Say
) -> None:
    line = json.dumps({"round": server_round, **scores})
    append_line(folder.make("models", job) / "scores.jsonl", line)
    if scores.get("accuracy") is not None:
        say(f"Round {server_round}: accuracy {scores['accuracy']:.1%} on this site's test images.")


def keep_model(
    folder: SiteFolder, job: Job, bench: Workbench, weights: np.ndarray, say: Say
) -> None:
    network, store = bench.network, bench.store
    network.load(weights)
    if not network.gives_numbers():
        raise RefusalError(f"{DIVERGED}: the final model gives NaN or infinite values")
    file = folder.make("models", job) / "model.safetensors"
    write_model(file, network.model, job.model, job.classes)
    if len(test := store.dataset.test):
        result = network.evaluate(store.batches(test, job.model.image_size))
        write_document(file.with_name("scores.json"), result.scores(job.classes, {}))
    say(f"Model: {file}")


def keep_for_audit(
    folder: SiteFolder, job: Job, weights: np.ndarray, made: Unsealed, client: FlrspClient
) -> None:
    """The update as it was before sealing, in the layout of a run's captures and truth."""
    kept = RunFolder(folder.make("kept", job))
    recipe = Recipe.of(job.training, client.holdings.dataset.side)
    sent = Broadcast(made.round, client.bench.network.layout, weights, job.model, recipe)
    write_truth(kept.truth, made.round, made.site, made.update, client.truth())
    write_round(kept.captures, sent, {made.site: made.update})
