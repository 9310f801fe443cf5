"""Staging the installed packages as a Flower app folder, which a wheel is not."""

import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

import tomli_w

from flrsp.settings import Settings

PACKAGES = ("flrsp_app", "experiments", "strategies", "clients", "attacks", "flrsp")


def flower_table() -> dict[str, Any]:
    """`[tool.flwr.app]`. Flower wants every key listed; an empty one keeps its default."""
    return {
        "publisher": "flrsp",
        "fab-include": [f"{package}/**/*.py" for package in PACKAGES],
        "components": {"serverapp": "flrsp_app.server:app", "clientapp": "flrsp_app.client:app"},
        "config": dict.fromkeys(["out", "resume", *Settings.keys()], ""),
    }


def stage_app(folder: Path, table: dict[str, Any] | None = None) -> Path:
    root = Path(__file__).parents[1]
    for package in PACKAGES:
        shutil.copytree(root / package, folder / package)
    project = {
        "name": "flrsp",
        "version": version("flrsp"),
        "description": "FLRSP",
        "license": "Apache-2.0",
    }
    config = {"project": project, "tool": {"flwr": {"app": table or flower_table()}}}
    (folder / "pyproject.toml").write_text(tomli_w.dumps(config), encoding="utf-8")
    return folder
