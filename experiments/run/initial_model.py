"""The model before round 1."""

from pathlib import Path

import torch
from timm.layers import PatchEmbed
from torch import Tensor, nn

from flrsp.config.model_spec import ModelSpec
from flrsp.config.settings import Settings
from flrsp.errors import BadInputError
from flrsp.model.build import seeded_model, usual_size
from flrsp.model.model_file import read_model
from flrsp.plugins import is_plugin

QUOTED = 300
"""Characters of PyTorch's error, which would list every tensor."""


def initial_model(
    settings: Settings, spec: ModelSpec, resuming: bool = False
) -> tuple[nn.Module, list[str]]:
    """The model, and what the user should know of it. A checkpoint replaces the weights, so
    resuming loads none."""
    model = seeded_model(
        spec, settings.seed, settings.plugins, settings.pretrained and not resuming
    )
    notes = []
    if not resuming:
        _require_whole_patches(model, spec)
        if settings.initial_weights:
            notes = _load(model, spec, Path(settings.initial_weights))
    _require_classifier(model, spec)
    return model, notes


def _load(model: nn.Module, spec: ModelSpec, file: Path) -> list[str]:
    """A tensor that differs only in having a row for each of other classes is a head's."""
    try:
        (state, _), own = read_model(file), model.state_dict()
        heads = [
            name
            for name, tensor in state.items()
            if name in own
            and own[name].shape != tensor.shape
            and own[name].shape == (spec.classes, *tensor.shape[1:])
        ]
        model.load_state_dict(state | {name: own[name] for name in heads})
    except (BadInputError, RuntimeError) as error:
        raise BadInputError(
            f"initial-weights={file} does not load into {spec.name} with {spec.classes} classes: "
            f"{str(error)[:QUOTED]}"
        ) from error
    if not heads:
        return []
    before = len(state[heads[0]])
    return [
        f"initial-weights has {before} classes, so the model gets a new head for {spec.classes}."
    ]


def _require_whole_patches(model: nn.Module, spec: ModelSpec) -> None:
    """A ViT drops whatever is left over at the right and at the bottom."""
    embedding = getattr(model, "patch_embed", None)
    if not isinstance(embedding, PatchEmbed) or embedding.dynamic_img_pad:
        return
    patch, size = embedding.patch_size[0], spec.image_size
    if rest := size % patch:
        sizes = " or ".join(str(each) for each in (size - rest, size - rest + patch) if each)
        raise BadInputError(
            f"{spec.name} has patches of {patch} px, so at image-size={size} it would see only "
            f"{(size - rest) ** 2 / size**2:.0%} of each picture. Use {sizes}."
        )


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
