"""The settings that say how a user's files become labelled pictures."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict

from flrsp.config.key_values import Count, Items, KeyValues, Real

BY_FOLDER = "folders"
"""As a value of `labels`: no table counts."""


def _rising(pair: tuple[float, ...]) -> tuple[float, ...]:
    if len(pair) != 2 or pair[0] >= pair[1]:
        raise ValueError("Give two numbers, the lower one first")
    return pair


def _one_or_three(bands: tuple[int, ...]) -> tuple[int, ...]:
    if len(bands) not in (1, 3):
        raise ValueError("Give one band or three")
    return bands


PixelRange = Annotated[tuple[Real, ...], Items, AfterValidator(_rising)]
Bands = Annotated[tuple[Count, ...], Items, AfterValidator(_one_or_three)]


class Reading(BaseModel):
    """How a file becomes a picture. A model and a job carry it, so that it is the same for all."""

    model_config = ConfigDict(frozen=True)

    pixel_range: PixelRange | None = None
    page: Count | None = None
    bands: Bands | None = None

    @classmethod
    def of(cls, settings: Any) -> Self:
        return cls(pixel_range=settings.pixel_range, page=settings.page, bands=settings.bands)


class Labelling(KeyValues):
    labels: str | None = None
    """A table of file names and labels, or `folders` to ignore all tables. Unset: the tables that
    lie with the images, if there are any."""
    label_column: str | None = None
    """The column that holds the class. Unset: the one with a usual name, or the only other one."""
