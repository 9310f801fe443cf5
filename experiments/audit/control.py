"""Updates of known images, made on a captured round's weights as its clients made theirs."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from flrsp.attacks.target import rebuild
from flrsp.captures.capture import Broadcast, Capture
from flrsp.captures.truth import Truth
from flrsp.clients.training.batches import Batch, augment, draw_steps
from flrsp.clients.training.trainer import Trainer
from flrsp.config.training import Training
from flrsp.defences.chain import Chain
from flrsp.seeds import stream, torch_seed

WITHOUT_NOISE = {"dp-epsilon": "", "noise": "", "defence": ""}
"""A control has to show that the attacks work. A plug-in is code that nobody has named here."""
UNKNOWN_APP = {"schedule": "constant", "augment": "none"}
"""For the settings that only our own app's captures state."""
FEWEST_STRANGERS = 4


def training_of(sent: Broadcast, withheld: float) -> Training:
    """As far as the server knows how its clients train."""
    recipe, keys = sent.recipe, Training.all_keys()
    known = {key: value for key, value in recipe.settings.items() if key in keys}
    seen = {
        "algorithm": "fedsgd" if recipe.kind == "gradient" else "fedavg",
        "batch-size": recipe.batch_size,
        "local-epochs": recipe.epochs,
        "mask-rate": min(withheld, 0.999),
        "rounds": sent.round,
    }
    return Training.parse(UNKNOWN_APP | seen | known)


def has_pictures_for(truth: Truth, count: int) -> bool:
    return len(truth.strangers) - count >= max(count, FEWEST_STRANGERS)


def control_update(
    sent: Broadcast, training: Training, truth: Truth, count: int, device: torch.device
) -> tuple[Capture, Truth]:
    """From `count` of the update's strangers, which are pictures of the same kind. The others
    stay strangers."""
    training = training.but(WITHOUT_NOISE)
    if training.algorithm == "fedsgd":
        training = training.but({"batch-size": count})
    generator = stream(0, "control", count)
    order = generator.permutation(len(truth.strangers))
    labels = generator.integers(sent.model.classes, size=len(order))
    if truth.labels is not None:
        labels = truth.labels[len(truth.originals) :]
    steps = draw_steps(order[:count], training, 0, "control", 1)
    seen = [
        augment(torch.from_numpy(truth.strangers[s]), training.augment, generator) for s in steps
    ]
    batches = [
        Batch(images.to(device), torch.from_numpy(labels[step]).to(device))
        for images, step in zip(seen, steps, strict=True)
    ]
    network = rebuild(sent, device)
    torch.manual_seed(torch_seed(generator))
    vector, _ = Trainer(network, training).run(batches, sent.round)
    update = Chain(training).apply(vector, network.layout, count, partial(stream, count))
    originals = np.unique(torch.cat(seen).numpy(), axis=0)
    recipe = sent.recipe.model_copy(update={"batch_size": training.batch_size})
    capture = Capture(replace(sent, recipe=recipe), "control", update)
    return capture, Truth(originals, truth.strangers[order[count:]])
