"""Our audit beside `breaching`, which is optional: pip install --no-deps breaching hydra-core."""

import contextlib
import io
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from flrsp.attacks.base import InversionAttack
from flrsp.attacks.inversion.april.exact import April
from flrsp.attacks.inversion.peel.attack import Peel
from flrsp.attacks.inversion.span.attack import Span
from flrsp.attacks.target import Target
from flrsp.attacks.work import Work
from flrsp.config.settings import Settings
from flrsp.experiments.audit.example import at_side, one_image_update
from flrsp.experiments.audit.scoring import ssim
from flrsp.experiments.bench.comparison import Comparison
from flrsp.experiments.run.preparation import prepare
from flrsp.model.pixels import denormalise

Timed = tuple[np.ndarray, float]
LONGER = 10
"""Times our seconds, for each of the peer's attacks."""
ITS_BEST = ("invertinggradients", "modern")
"""Its closed form for ViTs needs a changed first block, and its others need more than a gradient
or do not apply to these models."""


def audit(scratch: Path) -> Iterator[Comparison]:
    """One undefended photograph on a pretrained model."""
    yield _compare("resnet34", 32, Span(), 5, ITS_BEST[:1])
    yield _compare("resnet34", 224, Peel(), 20, ITS_BEST)
    yield _compare("vit_small_patch16_224", 224, April(), 5, ITS_BEST)


def _compare(
    model: str, side: int, attack: InversionAttack, work: float, peers: Sequence[str]
) -> Comparison:
    job = {"model": model, "pretrained": True, "algorithm": "fedsgd", "image-size": side}
    sent, device = prepare(Settings.parse(job)).first_broadcast(), torch.device("cpu")
    capture, truth = one_image_update(at_side(sent, side), 0, device)
    started = time.perf_counter()
    target = Target(capture, device)
    ours = attack.reconstruct(target, Work(work))[0].numpy()
    took = time.perf_counter() - started
    tries = {
        peer: _for_at_least(LONGER * took, partial(_breaching, target, peer)) for peer in peers
    }
    scores = {peer: ssim(image, truth.originals[0]) for peer, (image, _) in tries.items()}
    best = max(peers, key=lambda peer: scores[peer])
    return Comparison(
        f"SSIM on {model} at {side} px after {took:.1f} s",
        [ssim(ours, truth.originals[0])],
        f"`breaching`'s {best} after {tries[best][1]:.0f} s",
        [scores[best]],
        "",
    )


def _for_at_least(seconds: float, run: Callable[[int], Timed]) -> Timed:
    """`run` takes a number of steps. Short runs overstate what one costs, so that is measured from
    the difference of two."""
    short, longer = run(2)[1], run(10)[1]
    steps = round(1.1 * seconds * 8 / max(longer - short, longer / 2))
    image, took = run(steps)
    return (image, took) if took >= seconds else run(round(1.1 * steps * seconds / took))


def _breaching(target: Target, name: str, steps: int) -> Timed:
    """One of its attacks with its defaults, the schedule fitted to `steps`."""
    import breaching

    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        config = breaching.get_attack_config(name, [f"optim.max_iterations={steps}"])
    config.optim.warmup = min(config.optim.warmup, steps // 10)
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
    with sdpa_kernel(SDPBackend.MATH):  # fused attention has no second derivative
        images = attacker.reconstruct([sent], [received], {})[0]["data"]
    return denormalise(images, spec)[0].numpy(), time.perf_counter() - started
