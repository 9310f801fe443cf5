"""A run's folder: where each file lies, its settings and its metrics."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from flrsp.config.files import read_toml
from flrsp.config.settings import Settings
from flrsp.errors import BadInputError, require_version
from flrsp.storage.files import require_unused, write_text, writing

VERSION = 1
Row = dict[str, Any]


@dataclass(frozen=True)
class RunFolder:
    path: Path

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
    def report(self) -> Path:
        """Written last, so it marks a finished run."""
        return self.path / "report.html"

    @property
    def spent(self) -> Path:
        """Under DP, the last round that was started."""
        return self.path / "spent-round"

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
        holds_run = self.settings_file.exists()
        require_unused(self.path, f", or run `flrsp resume {self.path}`" if holds_run else "")

    def create(self, settings: Settings, facts: dict[str, Any]) -> None:
        self.require_unused()
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            self.metrics_file.touch(exist_ok=False)  # of two simultaneous starts, one fails here
        write_text(self.facts_file, json.dumps({"version": VERSION, **facts}, indent=2))
        write_text(self.settings_file, tomli_w.dumps(settings.values()))

    def facts(self) -> dict[str, Any]:
        """What the run found out at its start, such as the classes and the data's digest."""
        try:
            facts: dict[str, Any] = json.loads(self.facts_file.read_bytes())
        except (OSError, ValueError) as error:
            raise BadInputError(f"{self.path} does not hold a run: no valid run.json.") from error
        require_version(facts.get("version"), VERSION, self.facts_file)
        return facts

    def settings(self) -> Settings:
        self.facts()
        return Settings.parse(read_toml(self.settings_file))

    def metrics(self, offset: int = 0) -> tuple[list[Row], int]:
        """The complete lines from byte `offset` on, and the offset after them."""
        with self.metrics_file.open("rb") as file:
            file.seek(offset)
            lines = [line for line in file if line.endswith(b"\n")]
        return [json.loads(line) for line in lines], offset + sum(map(len, lines))

    def append_metrics(self, row: Row) -> None:
        with writing(self.metrics_file), self.metrics_file.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row, allow_nan=False) + "\n")

    def rewind_metrics(self, last_round: int) -> None:
        """Drop the lines of rounds that a resumed run will do again."""
        kept = [row for row in self.metrics()[0] if row["round"] <= last_round]
        write_text(self.metrics_file, "".join(json.dumps(row) + "\n" for row in kept))
