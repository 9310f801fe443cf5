"""What the server tells every client: the settings, with nothing left to choose."""

from pydantic import BaseModel, ConfigDict

from flrsp.config.model_spec import ModelSpec
from flrsp.config.settings import Settings


class Plan(BaseModel):
    model_config = ConfigDict(frozen=True)

    settings: Settings
    model: ModelSpec
    classes: tuple[str, ...]
    folder: str
    """The run folder on the server."""

    def to_json(self) -> str:
        return self.model_dump_json(by_alias=True)
