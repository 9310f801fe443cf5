"""Building timm classifiers and feeding them images."""

import timm
from torch import nn

from flrsp.config.model_spec import ModelSpec
from flrsp.errors import BadInputError, FlrspError
from flrsp.model.bare_block import strip_first_block


def usual_size(name: str) -> tuple[int, bool]:
    """The input size that the model was made for, and whether it is built for that size only."""
    config = timm.get_pretrained_cfg(name)
    return (config.input_size[-1], config.fixed_input_size) if config else (224, False)


def describe(name: str, classes: int, image_size: int, first_block: str = "stock") -> ModelSpec:
    config = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    return ModelSpec(
        name=name,
        classes=classes,
        image_size=image_size,
        mean=config.mean,
        std=config.std,
        first_block=first_block,
    )


def build(spec: ModelSpec, pretrained: bool = False) -> nn.Module:
    if not timm.is_model(spec.name):
        raise BadInputError(f"timm has no model '{spec.name}'.")
    size, fixed = usual_size(spec.name)
    resized = {"img_size": spec.image_size} if fixed and size != spec.image_size else {}
    try:
        model: nn.Module = timm.create_model(
            spec.name, pretrained, num_classes=spec.classes, **resized
        )
    except Exception as error:  # timm and the hub client raise many unrelated types
        what = "load the pretrained weights of" if pretrained else "build"
        kind = FlrspError if pretrained else BadInputError
        raise kind(f"Could not {what} {spec.name} at {spec.image_size} px: {error}") from error
    if spec.first_block == "bare":
        strip_first_block(model)
    return model
