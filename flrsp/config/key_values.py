"""Typed values under hyphenated keys: the base of the settings and of a site's node config."""

from collections.abc import Mapping
from typing import Annotated, Any, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from flrsp.errors import BadInputError, nearest


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


def split_items(value: Any) -> Any:
    """Lists are typed as `a,b`, since Flower's run config takes only scalars."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value if isinstance(value, list | tuple) else [value]


Whole = Annotated[int, BeforeValidator(_not_boolean)]
Count = Annotated[Whole, Field(ge=1)]
Real = Annotated[float, BeforeValidator(_not_boolean), Field(allow_inf_nan=False)]
Positive = Annotated[Real, Field(gt=0)]
Share = Annotated[Real, Field(ge=0, lt=1)]
Items = BeforeValidator(split_items)
Names = Annotated[tuple[str, ...], Items]


class KeyValues(BaseModel):
    """Frozen values with hyphenated keys, refused in words that name the key and the remedy."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=lambda name: name.replace("_", "-"),
        use_attribute_docstrings=True,
        protected_namespaces=(),  # pydantic would reserve `model_args`
    )

    @classmethod
    def all_keys(cls) -> list[str]:
        return [str(field.alias) for field in cls.model_fields.values()]

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`. An empty string leaves a key at its default."""
        given = {key: value for key, value in values.items() if value != ""}
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise BadInputError("\n".join(map(cls._explain, error.errors()))) from None

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        cause = problem["msg"].removeprefix("Value error, ")
        if not problem["loc"]:
            return str(cause)
        key = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            return f"Unknown key '{key}'. {nearest(key, cls.all_keys())}"
        field = cls.model_fields[key.replace("-", "_")]
        hint = " ".join((field.description or "").split())
        if problem["type"] == "missing":
            return f"{key} is missing. {hint}"
        if problem["type"] == "literal_error":
            kinds = (field.annotation, *get_args(field.annotation))
            choices = [word for kind in kinds for word in get_args(kind) if isinstance(word, str)]
            hint = nearest(str(problem["input"]), choices)
        return f"{key}={problem['input']}: {cause}. {hint}"

    @classmethod
    def table(cls) -> str:
        """The keys, defaults and meanings in Markdown."""
        lines = ["| Key | Default | Meaning |", "|---|---|---|"]
        for field in cls.model_fields.values():
            unset = field.is_required() or field.default in (None, (), "")
            default = "" if unset else f"`{str(field.default).lower()}`"
            meaning = " ".join((field.description or "").split())
            lines.append(f"| `{field.alias}` | {default} | {meaning} |")
        return "\n".join(lines)

    def values(self) -> dict[str, Any]:
        """What `parse` reads back, without the keys that are unset."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    def but(self, changes: Mapping[str, Any]) -> Self:
        return self.parse({**self.values(), **changes})
