"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from flrsp.config.files import read_words
from flrsp.config.settings import Settings
from flrsp.model.names import require_known_model

Words = Annotated[
    list[str] | None,
    typer.Argument(metavar="[FILE.toml] [KEY=VALUE ...]", help="See `flrsp settings`."),
]
Out = Annotated[Path, typer.Option(help="A new folder for the results.")]
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")]
Ray = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Run the clients on this Ray cluster, as HOST:PORT."),
]


def read_settings(words: list[str] | None, defaults: dict[str, int] | None = None) -> Settings:
    settings = Settings.parse((defaults or {}) | read_words(words or []))
    require_known_model(settings.model)
    return settings
