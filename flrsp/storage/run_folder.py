"""A run's folder: where each file lies, its settings and its metrics."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import tomli_w

from flrsp.config.document import Document
from flrsp.config.files import read_toml
from flrsp.config.settings import Settings
from flrsp.errors import BadInputError, shell_command
from flrsp.storage.documents import read_document, write_document
from flrsp.storage.files import lock_folder, read_bytes, require_unused, write_text, writing
from flrsp.storage.run_facts import RunFacts

Row = dict[str, Any]
WAITING = "waiting.json"


class _Waiting(Document):
    sites: dict[str, str]


class _Round(Document):
    """What every line of the metrics has."""

    round: int
    seconds: float
    clients: int
    upload_bytes: int


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def of_flower_run(cls, run_config: Mapping[str, Any], run_id: int) -> Self:
        return cls(Path(str(run_config.get("out") or f"~/flrsp-runs/{run_id}")).expanduser())

    @property
    def settings_file(self) -> Path:
        return self.path / "settings.toml"

    @property
    def metrics_file(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def facts_file(self) -> Path:
        return self.path / "run.json"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def model(self) -> Path:
        return self.path / "model.safetensors"

    @property
    def best_model(self) -> Path:
        """Only where there are validation images to choose it on."""
        return self.path / "best.safetensors"

    @property
    def scores(self) -> Path:
        return self.path / "scores.json"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    @property
    def report(self) -> Path:
        """Written last, so it marks a finished run."""
        return self.path / "report.html"

    @property
    def spent(self) -> Path:
        """Under DP, the last round that was started."""
        return self.path / "spent-round"

    @property
    def sealed(self) -> Path:
        """In a sealed run, what stands in for the checkpoint."""
        return self.path / "sealed"

    @property
    def secret(self) -> Path:
        """Only in a sealed simulation, whose clients have no folders of their own."""
        return self.path / "secret.key"

    @property
    def captures(self) -> Path:
        return self.path / "captures"

    @property
    def truth(self) -> Path:
        return self.path / "truth"

    @property
    def log(self) -> Path:
        return self.path / "flower.log"

    def require_unused(self) -> None:
        resume = shell_command("flrsp", "resume", self.path)
        require_unused(self.path, f", or run `{resume}`" if self.settings_file.exists() else "")

    @contextmanager
    def creating(self, settings: Settings, facts: RunFacts) -> Iterator[None]:
        """The settings are written after the block, and mark a folder that can be resumed."""
        self.require_unused()
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            self.metrics_file.touch(exist_ok=False)  # of two simultaneous starts, one fails here
        write_document(self.facts_file, facts)
        yield
        self.write_settings(settings)

    def write_settings(self, settings: Settings) -> None:
        write_text(self.settings_file, tomli_w.dumps(settings.values()))

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Hold the run against a second writer, and clear what a killed one left half written."""
        with lock_folder(self.path, f"{self.path} is still running in another process."):
            for scratch in self.path.rglob(".*.safetensors.*"):
                scratch.unlink()
            yield

    def facts(self) -> RunFacts:
        if not self.facts_file.exists():
            raise BadInputError(f"{self.path} does not hold a run: it has no run.json.")
        return read_document(self.facts_file, RunFacts)

    def settings(self) -> Settings:
        self.facts()  # refuses a folder that is no run, or one from a later release
        return Settings.parse(read_toml(self.settings_file))

    def metrics(self, offset: int = 0) -> tuple[list[Row], int]:
        """The complete lines from byte `offset` on, and the offset after them."""
        *lines, _unfinished = read_bytes(self.metrics_file, offset).split(b"\n")
        return [self._row(line) for line in lines], offset + sum(len(line) + 1 for line in lines)

    def _row(self, line: bytes) -> Row:
        try:
            row: Row = json.loads(line)
        except ValueError as error:
            raise BadInputError(f"{self.metrics_file} has a damaged line: {line[:60]!r}") from error
        _Round.from_fields(row, self.metrics_file)
        return row

    def append_metrics(self, row: Row) -> None:
        with writing(self.metrics_file), self.metrics_file.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row, allow_nan=False) + "\n")

    def rewind_metrics(self, last_round: int) -> None:
        """Drop the lines of rounds that a resumed run will do again."""
        kept = [row for row in self.metrics()[0] if row["round"] <= last_round]
        write_text(self.metrics_file, "".join(json.dumps(row) + "\n" for row in kept))

    def write_waiting(self, causes: dict[str, str]) -> None:
        write_document(self.path / WAITING, _Waiting(sites=causes))

    def waiting(self) -> dict[str, str]:
        """The sites that the server is waiting for, and why."""
        file = self.path / WAITING
        return read_document(file, _Waiting).sites if file.exists() else {}

    def mark_spent(self, server_round: int) -> None:
        write_text(self.spent, str(server_round))

    def rounds_spent(self, checkpointed: int) -> int:
        """Under DP, how many rounds clients may have answered, by every trace of them."""
        logged = [row["round"] for row in self.metrics()[0]]
        known = max([checkpointed, *logged])
        if self.spent.exists() and self.spent.read_bytes().isdigit():
            return max(known, int(self.spent.read_bytes()))
        # Without the mark, the round after the last known one may have started.
        has_started = known > 0 or self.spent.exists()
        return known + 1 if has_started else 0
