"""Everything that can be checked and settled before a federation starts."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from flrsp.captures.capture import Broadcast, Recipe
from flrsp.config.model_spec import ModelSpec
from flrsp.config.plan import Plan
from flrsp.config.privacy import mechanism
from flrsp.config.schedule import default_lr
from flrsp.config.settings import Settings
from flrsp.data.dataset import Dataset, load
from flrsp.data.partition import partition
from flrsp.errors import BadInputError
from flrsp.model.batchnorm import batchnorms
from flrsp.model.build import build, describe, usual_size
from flrsp.model.layout import Layout
from flrsp.model.names import require_known_model
from flrsp.storage.run_folder import RunFolder
from flrsp.tensors import pick_device

SITE_TIMEOUT = 3600
ACCOUNTED = ("dp-epsilon", "dp-delta", "algorithm", "rounds", "local-epochs", "batch-size")


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    dataset: Dataset | None
    """With real sites, the server's test set if it has one."""
    model: nn.Module
    layout: Layout

    def first_broadcast(self) -> Broadcast:
        """What the server would send in round 1."""
        weights = self.layout.flatten(self.model.state_dict()).cpu().numpy()
        side = self.dataset.side if self.dataset else self.plan.model.image_size
        recipe = Recipe.of(self.plan.settings, side)
        return Broadcast(1, self.layout, weights, self.plan.model, recipe)

    def facts(self) -> dict[str, Any]:
        """What the run folder records beside the settings."""
        facts = {
            "classes": list(self.plan.classes),
            "model": self.plan.model.model_dump(mode="json"),
            "shared_values": self.layout.shared_size,
        }
        if self.plan.settings.dp_epsilon:  # editing one of these would falsify what was spent
            values = self.plan.settings.values()
            facts["dp_settings"] = {key: values[key] for key in ACCOUNTED}
        if dataset := self.dataset:
            facts |= {
                "data_digest": dataset.digest,
                "test_images": len(dataset.test),
                "held_out": dataset.held_out,
            }
            if not self.plan.settings.on_sites:
                facts["client_images"] = [
                    len(own) for own in partition(dataset, self.plan.settings)
                ]
        return facts


def prepare(settings: Settings, run: RunFolder, resuming: bool = False) -> Prepared:
    """Decode the data, build the model and fill in the settings that were left unset."""
    require_known_model(settings.model)
    pick_device(settings.device)
    usual, fixed = usual_size(settings.model)
    if settings.on_sites:
        settings = _with_site_defaults(settings, usual)
    dataset = _server_data(settings, settings.image_size or usual)
    classes = dataset.classes if dataset else settings.classes
    image_size = settings.image_size or (dataset.side if dataset and not fixed else usual)
    spec = describe(settings.model, len(classes), image_size, settings.first_block)
    model = initial_model(settings, spec, resuming)
    lr = settings.lr or default_lr(settings, bool(batchnorms(model)))
    settings = settings.but({"image-size": image_size, "lr": lr * settings.lr_scale, "lr-scale": 1})
    if settings.dp_epsilon and dataset and not settings.on_sites:
        mechanism(settings, len(dataset.train))  # refuses a budget that no noise can meet
    plan = Plan(settings=settings, model=spec, classes=classes, folder=str(run.path))
    return Prepared(plan, dataset, model, Layout.of(model, settings.frozen, settings.batchnorm))


def _with_site_defaults(settings: Settings, image_size: int) -> Settings:
    """Sites can be absent, so neither the quorum nor the wait may depend on who shows up."""
    quorum = math.ceil(settings.sampled(settings.clients) / 2)
    defaults = {"image-size": image_size, "quorum": quorum, "round-timeout": SITE_TIMEOUT}
    return Settings.parse(defaults | settings.values())


def _server_data(settings: Settings, largest_side: int) -> Dataset | None:
    if settings.on_sites:
        own = {"dataset": settings.test_data, "test-data": ""}
        return load(settings.but(own), largest_side, hold_out=False) if settings.test_data else None
    dataset = load(settings, largest_side)
    if len(dataset.classes) < 2 or not len(dataset.train) or not len(dataset.test):
        raise BadInputError(
            f"dataset={settings.dataset} needs two classes or more, with images to train on and "
            f"to test on. It has {len(dataset.labels)} images of {', '.join(dataset.classes)}."
        )
    return dataset


def initial_model(settings: Settings, spec: ModelSpec, resuming: bool = False) -> nn.Module:
    """The model before round 1. A checkpoint replaces its weights, so resuming loads none."""
    torch.manual_seed(settings.seed)
    model = build(spec, settings.pretrained and not resuming)
    if settings.initial_weights and not resuming:
        try:
            model.load_state_dict(load_file(settings.initial_weights))
        except (OSError, SafetensorError, RuntimeError) as error:
            raise BadInputError(
                f"initial-weights={settings.initial_weights} does not load into {spec.name} "
                f"with {spec.classes} classes: {str(error)[:300]}"
            ) from error
    try:
        with torch.no_grad():
            model.eval()(torch.zeros(1, 3, spec.image_size, spec.image_size))
    except (RuntimeError, AssertionError) as error:
        raise BadInputError(
            f"image-size={spec.image_size} does not suit {spec.name}, whose usual size is "
            f"{usual_size(spec.name)[0]}: {error}"
        ) from error
    return model


def start_run(settings: Settings, run: RunFolder) -> Prepared:
    run.require_unused()
    prepared = prepare(settings, run)
    run.create(prepared.plan.settings, prepared.facts())
    return prepared


def reopen_run(run: RunFolder) -> Prepared:
    """Prepare a stored run again, and refuse it if its data or its model has changed."""
    prepared = prepare(run.settings(), run, resuming=run.checkpoint.exists())
    stored = run.facts()
    if changed := [key for key, value in prepared.facts().items() if stored.get(key) != value]:
        raise BadInputError(
            f"{run.path} cannot be resumed: its data or settings have changed since it started "
            f"({', '.join(changed)})."
        )
    return prepared
