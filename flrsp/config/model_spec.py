"""The description of a model that jobs, runs and captures carry."""

from pydantic import BaseModel, ConfigDict


class ModelSpec(BaseModel):
    """Enough to rebuild a model and its preprocessing, without its weights."""

    model_config = ConfigDict(frozen=True)

    name: str
    classes: int
    image_size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    first_block: str = "stock"
