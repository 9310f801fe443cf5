"""What the server tells every client."""

import hashlib
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from flrsp.config.document import Document
from flrsp.config.key_values import Count
from flrsp.config.model_spec import ModelSpec
from flrsp.config.settings import Device, Seed, Settings
from flrsp.config.training import Training
from flrsp.plugins import plugin_label

RunName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")]
"""Sites name folders after it."""
Source = Literal["seed", "pretrained", "file"]
MAY_CHANGE = {"quorum", "captured", "device"}
"""When a run resumes. A site has to approve the change, but it stays the same job."""


class Start(BaseModel):
    """The weights before round 1."""

    model_config = ConfigDict(frozen=True)

    source: Source
    digest: Annotated[str, Field(pattern=r"^([0-9a-f]{64})?$")] = ""


class Job(Document):
    """How to train, with nothing left to choose. It holds no path, and names code only by label."""

    VERSION: ClassVar[int] = 1

    run: RunName = "run"
    model: ModelSpec
    classes: tuple[str, ...]
    training: Training
    start: Start
    seed: Seed
    """Of the first weights. Only simulated clients also draw their batches from it."""
    sealed: bool
    quorum: Count
    scores: bool
    """Whether sites tell the server their test scores."""
    captured: tuple[int, ...]
    """The rounds whose uploads the server says that it stores."""
    device: Device = "auto"
    """For simulated clients. A site decides for itself."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.training.lr is None or len(self.classes) != self.model.classes:
            raise ValueError("it lacks a learning rate, or names other classes than its model has")
        return self

    @classmethod
    def of(cls, settings: Settings, model: ModelSpec, classes: tuple[str, ...]) -> Self:
        keys = Training.all_keys()
        values = {key: value for key, value in settings.values().items() if key in keys}
        labels = [plugin_label(reference) for reference in settings.defence]
        source: Source = "pretrained" if settings.pretrained else "seed"
        return cls(
            model=model,
            classes=classes,
            training=Training.parse(values | {"defence": labels}),
            start=Start(source="file" if settings.initial_weights else source),
            seed=settings.seed,
            sealed=bool(settings.sealed),
            quorum=settings.quorum or 1,
            scores=settings.on_sites and not settings.test_data and not settings.dp_epsilon,
            captured=settings.capture_rounds,
        )

    @property
    def identity(self) -> str:
        """A digest that sealing keys depend on. A setting that a later release adds leaves it as
        it is while that setting has its default."""
        text = self.model_dump_json(exclude=MAY_CHANGE, exclude_defaults=True)
        return hashlib.sha256(text.encode()).hexdigest()
