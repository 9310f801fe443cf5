"""What the server tells every client."""

from typing import ClassVar, Self

from flrsp.config.document import Document
from flrsp.config.model_spec import ModelSpec
from flrsp.config.settings import Device, Seed, Settings
from flrsp.config.training import Training
from flrsp.plugins import plugin_label


class Job(Document):
    """How to train, with nothing left to choose. It holds no path, and names code only by label."""

    VERSION: ClassVar[int] = 1

    model: ModelSpec
    classes: tuple[str, ...]
    training: Training
    seed: Seed
    device: Device = "auto"

    @classmethod
    def of(cls, settings: Settings, model: ModelSpec, classes: tuple[str, ...]) -> Self:
        values = {
            key: value for key, value in settings.values().items() if key in Training.all_keys()
        }
        labels = [plugin_label(reference) for reference in settings.defence]
        training = Training.parse(values | {"defence": labels})
        return cls(
            model=model,
            classes=classes,
            training=training,
            seed=settings.seed,
            device=settings.device,
        )
