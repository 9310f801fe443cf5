"""A trained model for programs that do not have FLRSP."""

import json
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from flrsp.config.model_spec import parse_arguments
from flrsp.errors import BadInputError, FlrspError
from flrsp.experiments.run.trained import Trained
from flrsp.model.build import size_arguments
from flrsp.model.model_file import write_model
from flrsp.model.pixels import preprocess
from flrsp.plugins import is_plugin
from flrsp.storage.files import replacing, write_text, writing

QUOTED = 500
"""Characters of the exporter's error."""


def export_timm(trained: Trained, out: Path) -> None:
    """A folder for `timm.create_model("local-dir:...")`, whose transform is the run's."""
    spec = trained.spec
    if is_plugin(spec.name) or spec.first_block != "stock":
        raise BadInputError(f"timm cannot build this {spec.name}. Use --format onnx.")
    was_enlarged = (trained.side or spec.image_size) < spec.image_size
    config: dict[str, Any] = {
        "architecture": spec.name.partition(".")[0],
        "num_classes": spec.classes,
        "label_names": trained.classes,
        "model_args": size_arguments(spec) | parse_arguments(spec.arguments),
        "pretrained_cfg": {
            "input_size": [3, spec.image_size, spec.image_size],
            "interpolation": "bilinear" if was_enlarged else "bicubic",
            "crop_pct": 1.0,
            "crop_mode": "center",
            "mean": spec.mean,
            "std": spec.std,
        },
    }
    for key in ("first_conv", "classifier"):  # which timm needs to give it another head
        config["pretrained_cfg"][key] = getattr(trained.model, "pretrained_cfg", {}).get(key)
    _make(out)
    write_model(out / "model.safetensors", trained.model, spec, trained.classes)
    write_text(out / "config.json", json.dumps(config, indent=2))


class _FromPixels(nn.Module):
    def __init__(self, trained: Trained):
        super().__init__()
        self.model, self.spec = trained.model, trained.spec

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.model(preprocess(images, self.spec))
        return logits


def export_onnx(trained: Trained, out: Path) -> None:
    """The graph takes RGB from 0 to 1, and normalises and enlarges it itself."""
    if not find_spec("onnxscript"):
        raise FlrspError("Exporting to ONNX needs more packages: pip install 'flrsp[onnx]'")
    side = trained.side or trained.spec.image_size
    whole, example = _FromPixels(trained).eval(), torch.zeros(2, 3, side, side)
    with torch.no_grad():
        whole(example)  # so that what `preprocess` caches holds real tensors, not traced ones
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                whole,
                (example,),
                input_names=["images"],
                output_names=["logits"],
                dynamic_shapes=({0: "count"},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error)[:QUOTED]
        raise FlrspError(f"PyTorch cannot export {trained.spec.name} to ONNX: {cause}") from error
    assert program is not None
    about = {"classes": trained.classes, "side": side, **trained.spec.reading.model_dump()}
    program.model.metadata_props.update({key: json.dumps(value) for key, value in about.items()})
    _make(out)
    with replacing(out / "model.onnx") as file:
        file.write(program.model_proto.SerializeToString())
    write_text(out / "config.json", json.dumps({"version": 1, **about}, indent=2))


def _make(out: Path) -> None:
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
