"""The description of a model that jobs, runs and captures carry."""

import ast
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from flrsp.config.reading import Reading

MAX_SIDE = 1024
MAX_ARGUMENTS_LENGTH = 1000
WORDS = {"true": True, "false": False, "none": None}
SET_ELSEWHERE = {"num_classes": "the dataset", "img_size": "image-size", "device": "device"}
LOADS_FILES = ("pretrained", "checkpoint", "cache_dir")
"""Prefixes of timm's arguments that read files or the hub. A message must not choose those."""


def parse_arguments(text: str) -> dict[str, Any]:
    """`depth=6,dims=(8,16),act_layer=gelu` as keyword arguments. Nothing is evaluated."""
    try:
        call = ast.parse(f"model({text})", mode="eval").body
        if not isinstance(call, ast.Call) or call.args or not isinstance(call.func, ast.Name):
            raise ValueError(text)
        return {_argument_name(keyword): _literal(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError, TypeError):
        raise ValueError("Write NAME=VALUE pairs with commas between them") from None


def _argument_name(keyword: ast.keyword) -> str:
    if keyword.arg is None:
        raise ValueError("** has no name")
    return keyword.arg


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.Name):  # a shell has taken the quotes off
        return WORDS.get(node.id.lower(), node.id)
    return ast.literal_eval(node)


def _canonical_arguments(value: Any) -> str:
    """One spelling, whether they came as text or as a TOML table."""
    if isinstance(value, dict):
        value = ",".join(f"{name}={item!r}" for name, item in value.items())
    if not isinstance(value, str) or len(value) > MAX_ARGUMENTS_LENGTH:
        raise ValueError(f"Input should be text of at most {MAX_ARGUMENTS_LENGTH} characters")
    arguments = parse_arguments(value)
    return ",".join(f"{name}={arguments[name]!r}" for name in sorted(arguments))


def _none_reserved(text: str) -> str:
    for name in parse_arguments(text):
        if name in SET_ELSEWHERE:
            raise ValueError(f"{name} follows from {SET_ELSEWHERE[name]}")
        if name.startswith(LOADS_FILES):
            raise ValueError(f"{name} loads files; use pretrained or initial-weights")
    return text


AnyArguments = Annotated[str, BeforeValidator(_canonical_arguments)]
Arguments = Annotated[AnyArguments, AfterValidator(_none_reserved)]
"""For a model that FLRSP builds, and gives the other arguments to."""


class ModelSpec(BaseModel):
    """Enough to rebuild a model and its preprocessing, without its weights."""

    model_config = ConfigDict(frozen=True)

    name: str
    """A timm model, or a plug-in's label. A label names code, but never causes an import."""
    arguments: Arguments = ""
    classes: int
    image_size: Annotated[int, Field(ge=1, le=MAX_SIDE)]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    first_block: Literal["stock", "bare"] = "stock"
    reading: Reading = Reading()

    def read_as(self, reading: Reading) -> Self:
        return self.model_copy(update={"reading": reading})
