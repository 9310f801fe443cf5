"""The model before round 1."""

from pathlib import Path

import torch
from torch import Tensor, nn

from flrsp.config.model_spec import ModelSpec
from flrsp.config.settings import Settings
from flrsp.errors import BadInputError
from flrsp.model.build import seeded_model, usual_size
from flrsp.model.model_file import read_state
from flrsp.plugins import is_plugin

QUOTED = 300
"""Characters of PyTorch's error, which would list every tensor."""


def initial_model(settings: Settings, spec: ModelSpec, resuming: bool = False) -> nn.Module:
    """A checkpoint replaces the weights, so resuming loads none."""
    model = seeded_model(
        spec, settings.seed, settings.plugins, settings.pretrained and not resuming
    )
    if settings.initial_weights and not resuming:
        try:
            model.load_state_dict(read_state(Path(settings.initial_weights)))
        except (BadInputError, RuntimeError) as error:
            raise BadInputError(
                f"initial-weights={settings.initial_weights} does not load into {spec.name} "
                f"with {spec.classes} classes: {str(error)[:QUOTED]}"
            ) from error
    _require_classifier(model, spec)
    return model


def _require_classifier(model: nn.Module, spec: ModelSpec) -> None:
    try:
        with torch.no_grad():
            logits = model.eval()(torch.zeros(1, 3, spec.image_size, spec.image_size))
    except Exception as error:  # a model's own checks raise anything
        usual = "" if is_plugin(spec.name) else f", whose usual size is {usual_size(spec.name)[0]}"
        raise BadInputError(
            f"image-size={spec.image_size} does not suit {spec.name}{usual}: {error}"
        ) from error
    if not isinstance(logits, Tensor) or logits.shape != (1, spec.classes):
        found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise BadInputError(
            f"{spec.name} gives {found} for one image, but the data has {spec.classes} classes. "
            "It must give one logit for each: let it take num_classes."
        )
