"""What the server tells every client: the settings, with nothing left to choose."""

from pydantic import BaseModel, ConfigDict

from flrsp.settings import Settings


class ModelSpec(BaseModel):
    """Enough to rebuild a model and its preprocessing, without its weights."""

    model_config = ConfigDict(frozen=True)

    name: str
    classes: int
    image_size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    first_block: str = "stock"


class Plan(BaseModel):
    model_config = ConfigDict(frozen=True)

    settings: Settings
    model: ModelSpec
    classes: tuple[str, ...]
    folder: str
    """The run folder on the server."""

    def to_json(self) -> str:
        return self.model_dump_json(by_alias=True)
