"""Everything that can be checked and settled before a federation starts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import nn

from flrsp.captures.capture import Broadcast, Recipe
from flrsp.config.job import Job
from flrsp.config.privacy import mechanism
from flrsp.config.schedule import default_lr
from flrsp.config.settings import Settings
from flrsp.config.site import MAX_SITES
from flrsp.data.dataset import Dataset, load
from flrsp.data.partition import partition
from flrsp.data.summary import require_trainable, short_form
from flrsp.errors import BadInputError
from flrsp.experiments.run.initial_model import initial_model
from flrsp.model.batchnorm import batchnorms
from flrsp.model.build import build, describe, usual_size
from flrsp.model.head import lies_in_head, spelled_out
from flrsp.model.layout import Layout
from flrsp.model.names import require_known_model
from flrsp.plugins import find_plugin
from flrsp.storage.run_facts import RunFacts
from flrsp.tensors import pick_device

SITE_TIMEOUT = 3600


@dataclass(frozen=True)
class Prepared:
    settings: Settings
    """With nothing left unset that has to be chosen."""
    job: Job
    dataset: Dataset | None
    """With real sites, the server's test set if it has one."""
    model: nn.Module
    layout: Layout
    notes: Sequence[str] = ()
    """For the user, before training starts."""

    def first_broadcast(self) -> Broadcast:
        """What the server would send in round 1."""
        weights = self.layout.flatten(self.model.state_dict()).cpu().numpy()
        spec = self.job.model
        recipe = Recipe.of(self.settings, self.dataset.side if self.dataset else spec.image_size)
        factory = partial(build, spec, self.settings.plugins)
        return Broadcast(1, self.layout, weights, spec, recipe, factory)

    def facts(self) -> RunFacts:
        """What the run folder records beside the settings."""
        about_data: dict[str, Any] = {}
        if dataset := self.dataset:
            about_data = {
                "data_digest": dataset.digest,
                "test_images": len(dataset.test),
                "held_out": dataset.held_out,
            }
            if not self.settings.on_sites:
                about_data["client_images"] = list(map(len, partition(dataset, self.settings)))
        return RunFacts(
            classes=self.job.classes,
            model=self.job.model,
            shared_values=self.layout.shared_size,
            defences=self.job.training.defence,
            job=self.job,
            started_with=self.settings.values(),
            **about_data,
        )


def prepare(settings: Settings, resuming: bool = False) -> Prepared:
    """Decode the data, build the model and fill in the settings that were left unset."""
    require_known_model(settings.model)
    if settings.on_sites and settings.clients > MAX_SITES:
        raise BadInputError(f"A federation may have {MAX_SITES} sites.")
    for reference in settings.defence:
        find_plugin("defence", reference, settings.plugins)
    pick_device(settings.device)
    usual, fixed = usual_size(settings.model)
    if settings.on_sites:
        settings = _with_site_defaults(settings, usual)
    dataset = _server_data(settings, settings.image_size or usual)
    if dataset and not settings.on_sites:
        if not resuming:
            require_trainable(dataset)
        pixel_range = dataset.about.reading.pixel_range
        settings = settings.but({"dataset": dataset.name, "pixel-range": pixel_range})
    classes = dataset.classes if dataset else settings.classes
    image_size = settings.image_size or (dataset.side if dataset and not fixed else usual)
    spec = describe(settings, len(classes), image_size)
    model, notes = initial_model(settings, spec, resuming)
    settings = settings.but({"frozen": spelled_out(settings.frozen, model)})
    layout = Layout.of(model, settings.frozen, settings.batchnorm)
    only_the_head = lies_in_head(model, list(layout.trained))
    lr = settings.lr or default_lr(settings, bool(batchnorms(model)), only_the_head)
    settings = settings.but({"image-size": image_size, "lr": lr * settings.lr_scale, "lr-scale": 1})
    job = Job.of(settings, spec, classes)
    if settings.dp_epsilon and dataset and not settings.on_sites:
        mechanism(job.training, len(dataset.train))  # refuses a budget that no noise can meet
    about_data = short_form(dataset) if dataset else []
    return Prepared(settings, job, dataset, model, layout, about_data + notes)


def _with_site_defaults(settings: Settings, image_size: int) -> Settings:
    """Sites can be absent, so neither the quorum nor the wait may depend on who shows up."""
    quorum = math.ceil(settings.sampled(settings.clients) / 2)
    defaults = {
        "image-size": image_size,
        "quorum": quorum,
        "round-timeout": SITE_TIMEOUT,
        "sealed": True,
    }
    return Settings.parse(defaults | settings.values())


def _server_data(settings: Settings, largest_side: int) -> Dataset | None:
    if settings.on_sites:
        own = {"dataset": settings.test_data, "test-data": ""}
        return load(settings.but(own), largest_side, hold_out=False) if settings.test_data else None
    return load(settings, largest_side)
