"""Building a timm classifier or a user's own."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from flrsp.config.model_spec import ModelSpec, parse_arguments
from flrsp.config.reading import Reading
from flrsp.config.settings import Settings
from flrsp.errors import BadInputError, FlrspError
from flrsp.model.bare_block import strip_first_block
from flrsp.model.layout import MAX_VALUES
from flrsp.plugins import find_plugin, is_plugin, plugin_label


def _timm_config(name: str) -> Any:
    """A model that has none gets timm's defaults: ImageNet's mean and deviation, up to 224 px."""
    config = None if is_plugin(name) else timm.get_pretrained_cfg(name)
    return config or timm.models.PretrainedCfg()


def usual_size(name: str) -> tuple[int, bool]:
    """The input size that the model was made for, and whether it is built for that size only."""
    config = _timm_config(name)
    return config.input_size[-1], config.fixed_input_size


def describe(settings: Settings, classes: int, image_size: int) -> ModelSpec:
    config = _timm_config(settings.model)
    return ModelSpec(
        name=plugin_label(settings.model) if is_plugin(settings.model) else settings.model,
        arguments=settings.model_args,
        classes=classes,
        image_size=image_size,
        mean=config.mean,
        std=config.std,
        first_block=settings.first_block,
        reading=Reading.of(settings),
    )


def build(spec: ModelSpec, plugins: Sequence[str] = (), pretrained: bool = False) -> nn.Module:
    """`plugins` are the references that the user typed; no other code is imported."""
    if is_plugin(spec.name):
        factory = _own_factory(find_plugin("model", spec.name, plugins), spec, pretrained)
    else:
        factory = _timm_factory(spec, pretrained)
    try:
        with _size_limit(spec.name):
            model = factory(**parse_arguments(spec.arguments))
    except FlrspError:
        raise
    except Exception as error:  # timm, the hub client and users' code raise many unrelated types
        what = "load the pretrained weights of" if pretrained else "build"
        kind = FlrspError if pretrained else BadInputError
        arguments = f" with {spec.arguments}" if spec.arguments else ""
        raise kind(
            f"Could not {what} {spec.name}{arguments} at {spec.image_size} px: {error}"
        ) from error
    if not isinstance(model, nn.Module):
        raise BadInputError(f"model={spec.name} gives a {type(model).__name__}, not a Module.")
    if spec.first_block == "bare":
        strip_first_block(model)
    return model


def seeded_model(spec: ModelSpec, seed: int, plugins: Sequence[str], pretrained: bool) -> nn.Module:
    """The same on the server and at every site."""
    torch.manual_seed(seed)
    return build(spec, plugins, pretrained)


def _timm_factory(spec: ModelSpec, pretrained: bool) -> Callable[..., object]:
    if not timm.is_model(spec.name):
        raise BadInputError(f"timm has no model '{spec.name}'.")
    resized = size_arguments(spec)
    return partial(timm.create_model, spec.name, pretrained, num_classes=spec.classes, **resized)


def size_arguments(spec: ModelSpec) -> dict[str, Any]:
    size, fixed = usual_size(spec.name)
    return {"img_size": spec.image_size} if fixed and size != spec.image_size else {}


def _own_factory(factory: Any, spec: ModelSpec, pretrained: bool) -> Callable[..., object]:
    if isinstance(factory, nn.Module):
        raise BadInputError(f"model={spec.name} is a model. Name what builds one, or its class.")
    try:
        parameters = inspect.signature(factory).parameters
    except ValueError as error:
        raise BadInputError(f"model={spec.name} is built into Python, not a Module.") from error
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    given: dict[str, Any] = {}
    if "num_classes" in parameters or takes_any:
        given["num_classes"] = spec.classes
    if pretrained:
        if "pretrained" not in parameters:
            raise BadInputError(
                f"pretrained=true, but {spec.name} has no such argument. Use initial-weights."
            )
        given["pretrained"] = True
    return partial(factory, **given)


@contextmanager
def _size_limit(name: str) -> Iterator[None]:
    """Stop building as soon as the model is too large, before memory runs out."""
    values = 0

    def count(module: nn.Module, key: str, parameter: Tensor) -> None:
        nonlocal values
        values += parameter.numel()
        if values > MAX_VALUES:
            raise BadInputError(f"{name} has more than {MAX_VALUES:,} values, which is the limit.")

    with register_module_parameter_registration_hook(count):
        yield
