"""Staging the entry points as a Flower app folder, which a wheel is not.

The bundle holds only `flrsp_app`. Everything else comes from the install.
"""

import shutil
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

import tomli_w

from flrsp.config.settings import Settings

PACKAGE = "flrsp_app"
LAUNCH_KEYS = ("out", "resume", "launcher", "server")
"""The keys of a run config that are not settings."""


def flower_table() -> dict[str, Any]:
    """`[tool.flwr.app]`. Flower wants every key listed; an empty one keeps its default."""
    return {
        "publisher": "flrsp",
        "fab-include": [f"{PACKAGE}/**/*.py"],
        "components": {"serverapp": "flrsp_app.server:app", "clientapp": "flrsp_app.client:app"},
        "config": dict.fromkeys([*LAUNCH_KEYS, *Settings.all_keys()], ""),
    }


def stage_app(folder: Path, table: dict[str, Any] | None = None) -> Path:
    shutil.copytree(str(files(PACKAGE)), folder / PACKAGE)
    project = {
        "name": "flrsp",
        "version": version("flrsp"),
        "description": "FLRSP",
        "license": "Apache-2.0",
    }
    config = {"project": project, "tool": {"flwr": {"app": table or flower_table()}}}
    (folder / "pyproject.toml").write_text(tomli_w.dumps(config), encoding="utf-8")
    return folder
