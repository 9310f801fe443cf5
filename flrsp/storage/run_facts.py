"""`run.json`: what a run found out at its start, and so what may not change before it resumes."""

from typing import Any

from flrsp.config.document import Document
from flrsp.config.job import Job
from flrsp.config.model_spec import ModelSpec
from flrsp.config.settings import Settings

FREE_TO_EDIT = {
    *(
        "device",
        "workers",
        "threads",
        "fast-gpu",
        "eval-every",
        "quorum",
        "round-timeout",
        "capture-rounds",
    ),
    *("sites", "clients"),  # in a simulation, other clients show in `client_images`
    *("dataset", "labels", "test-data"),  # images may move, since their digest is compared
    *("model", "defence"),  # so may code, since its label is compared
}
"""Keys of `settings.toml` that do not change what a finished round meant."""


class RunFacts(Document):
    classes: tuple[str, ...]
    model: ModelSpec
    shared_values: int
    defences: tuple[str, ...] = ()
    """The labels of the plug-in defences."""
    data_digest: str | None = None
    test_images: int | None = None
    held_out: bool = False
    client_images: tuple[int, ...] | None = None
    job: Job | None = None
    """As the clients were first told it. Release 0.1.0 did not record it."""
    started_with: dict[str, Any] | None = None
    """The settings. Release 0.1.0 recorded only `dp_settings`."""
    dp_settings: dict[str, Any] | None = None

    def edited_settings(self, settings: Settings) -> list[str]:
        """The keys in which `settings` differ from those that the run started with."""
        now = settings.values()
        if self.started_with is None:
            before = self.dp_settings or {"dp-epsilon": None}
            return [key for key, value in before.items() if now.get(key) != value]
        before = Settings.parse(self.started_with).values()  # fills in keys of later releases
        differing = {key for key in before | now if before.get(key) != now.get(key)}
        return sorted(differing - FREE_TO_EDIT)

    def changed_inputs(self, now: "RunFacts") -> list[str]:
        """The facts about the data and the model that are no longer true."""
        names = set(RunFacts.model_fields) - {"job", "started_with", "dp_settings"}
        # How the files are read shows in their digest.
        now = now.model_copy(update={"model": now.model.read_as(self.model.reading)})
        return sorted(name for name in names if getattr(self, name) != getattr(now, name))
