"""Our audit beside `breaching`, which is optional: pip install --no-deps breaching hydra-core."""

import contextlib
import io
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

from flrsp.attacks.inversion.span.attack import Span
from flrsp.attacks.target import Target
from flrsp.attacks.work import Work
from flrsp.config.settings import Settings
from flrsp.experiments.audit.example import one_image_update
from flrsp.experiments.audit.scoring import ssim
from flrsp.experiments.bench.comparison import Comparison
from flrsp.experiments.run.preparation import prepare
from flrsp.model.pixels import denormalise

SECONDS = 5


def audit(scratch: Path) -> Iterator[Comparison]:
    """One undefended image on a pretrained ResNet34. The peer gets ten times our time."""
    settings = Settings.parse({"model": "resnet34", "pretrained": True, "algorithm": "fedsgd"})
    device = torch.device("cpu")
    capture, truth = one_image_update(prepare(settings).first_broadcast(), 0, device)
    started = time.perf_counter()
    target = Target(capture, device)
    ours = Span().reconstruct(target, Work(SECONDS))[0].numpy()
    took = time.perf_counter() - started
    step = _breaching(target, 12)[1] / 12
    steps = round(10 * took / step)
    for _ in range(2):  # short runs overstate the cost of a step, so measure again if need be
        theirs, their_time = _breaching(target, steps)
        if their_time >= 10 * took:
            break
        steps = round(steps * 10.5 * took / their_time)
    work, peer = f"SSIM of one image after {took:.1f} s", f"`breaching` after {their_time:.0f} s"
    yield Comparison(
        work, [ssim(ours, truth.originals[0])], peer, [ssim(theirs, truth.originals[0])], ""
    )


def _breaching(target: Target, steps: int) -> tuple[np.ndarray, float]:
    """`invertinggradients` with its defaults, its schedule fitted to `steps`."""
    import breaching

    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        config = breaching.get_attack_config(
            "invertinggradients", [f"optim.max_iterations={steps}"]
        )
    model, spec = target.model.requires_grad_(True), target.network.spec
    about = SimpleNamespace(
        shape=target.shape, mean=spec.mean, std=spec.std, modality="vision", classes=spec.classes
    )
    sent = {
        "parameters": list(model.parameters()),
        "buffers": list(model.buffers()),
        "metadata": about,
    }
    received = {
        "gradients": [target.gradient(name).values for name, _ in model.named_parameters()],
        "buffers": None,
        "metadata": {"labels": None, "num_data_points": 1, "local_hyperparams": None},
    }
    started = time.perf_counter()
    attacker = breaching.attacks.prepare_attack(model, torch.nn.CrossEntropyLoss(), config)
    images = attacker.reconstruct([sent], [received], {})[0]["data"]
    return denormalise(images, spec)[0].numpy(), time.perf_counter() - started
