"""A trained model, with all that it takes to use it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from flrsp.config.model_spec import ModelSpec
from flrsp.errors import BadInputError, require_version
from flrsp.model import model_file
from flrsp.model.build import build
from flrsp.plugins import is_plugin, plugin_label
from flrsp.storage.run_folder import RunFolder


@dataclass(frozen=True)
class Trained:
    model: nn.Module
    spec: ModelSpec
    classes: list[str]
    side: int | None
    """The resolution of its training images, if they all had one and the file records it."""


def open_trained(path: Path, best: bool, plugins: Sequence[str]) -> Trained:
    """`path` is a model file or its folder. Only `plugins` are imported, and not what it names."""
    run = RunFolder(path)
    file = path if path.is_file() else run.best_model if best else run.model
    if not file.exists():
        why = "the run had no validation images" if best else "give a finished run's folder"
        raise BadInputError(f"There is no {file}: {why}.")
    state, about = model_file.read_model(file)
    try:
        require_version(about.get("version", 1), model_file.VERSION, file)
        spec = ModelSpec.model_validate_json(about["model"])
        classes, side = list(json.loads(about["classes"])), int(about.get("side", 0))
    except (KeyError, ValueError) as error:
        raise BadInputError(f"{file} is not a model that FLRSP wrote.") from error
    if is_plugin(spec.name) and spec.name not in map(plugin_label, plugins):
        module, _, name = spec.name.rpartition(":")
        raise BadInputError(
            "This model is not timm's, and only code that you name is imported. Add this, with its "
            f"path: --model {module}.py:{name}"
        )
    model = build(spec, plugins)
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        raise BadInputError(f"{file} does not fit {spec.name} as it is built today.") from error
    return Trained(model.eval(), spec, classes, side or None)
