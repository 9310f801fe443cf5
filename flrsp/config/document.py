"""The base of everything that is stored or sent as JSON."""

import json
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from flrsp.errors import BadInputError, require_version


class Document(BaseModel):
    """Typed JSON that carries its format's version. Every earlier version must still read."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)
    VERSION: ClassVar[int] = 1

    def to_json(self, indent: int | None = None) -> str:
        fields = self.model_dump(mode="json", by_alias=True)
        return json.dumps({"version": self.VERSION, **fields}, indent=indent)

    @classmethod
    def from_json(cls, text: str | bytes, what: object) -> Self:
        """`what` names the file or the message in an error."""
        try:
            fields = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise BadInputError(f"{what} is cut off or damaged ({error}).") from error
        if not isinstance(fields, dict):
            raise BadInputError(f"{what} is damaged: it holds no JSON object.")
        require_version(fields.get("version"), cls.VERSION, what)
        return cls.from_fields(fields, what)

    @classmethod
    def from_fields(cls, fields: Any, what: object) -> Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(map(str, problem["loc"]))
            raise BadInputError(f"{what} is damaged: {place}: {problem['msg']}.") from None
