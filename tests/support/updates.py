"""Captures of known photographs, made by the clients' own training code."""

from functools import partial

import numpy as np
import torch
from torch import nn

from flrsp.attacks.target import Target
from flrsp.attacks.work import Work
from flrsp.captures.capture import Broadcast, Capture, Recipe
from flrsp.captures.truth import Truth
from flrsp.clients.training.batches import Batch
from flrsp.clients.training.trainer import Trainer
from flrsp.config.job import Job
from flrsp.data.samples import photograph
from flrsp.defences.chain import Chain
from flrsp.experiments.audit.lineup import LineUp
from flrsp.experiments.audit.scoring import score
from flrsp.model.build import build, describe
from flrsp.model.network import Network
from flrsp.seeds import stream
from tests.support.federations import tiny

PHOTOS = ("coffee", "chelsea", "astronaut", "motorcycle_left", "rocket", "camera", "ihc", "coins")


def photos(side):
    return np.stack(
        [np.array(photograph(n).resize((side, side))).transpose(2, 0, 1) for n in PHOTOS]
    )


def convnet():
    """A small net of the kind that gradient matching was published on: untrained, 3 x 3 stem."""
    layers = []
    for inputs in (3, 32, 32):
        layers += [nn.Conv2d(inputs, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(128, 10))


def strided():
    """Like a ResNet's first stages, with few positions for the span attack to explain."""
    layers = [nn.Conv2d(3, 48, 5, 2, 2), nn.BatchNorm2d(48), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for stride in (1, 2, 1):
        layers += [nn.Conv2d(48, 48, 3, stride, 1), nn.BatchNorm2d(48), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(192, 10))


def deep():
    """Wide ReLU layers on small feature maps, as at a ResNet's end, for 72 px images."""
    layers, inputs = [nn.AvgPool2d(2)], 3
    for outputs, stride in ((24, 2), (96, 2), (96, 2), (96, 1), (96, 1)):
        layers += [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
        inputs = outputs
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(96 * 25, 10))


def separable():
    """Depthwise and grouped layers, to which the span attack is blind."""
    layers = [nn.Conv2d(3, 32, 3, padding=1), nn.SiLU()]
    for groups, stride in ((32, 1), (2, 2), (32, 1), (2, 2), (2, 1)):
        layers += [nn.Conv2d(32, 32, 3, stride, 1, groups=groups), nn.GroupNorm(1, 32), nn.SiLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(32 * 16, 10))


def capture_of(model, labels=(3,), side=16, image_size=None, **changes):
    """`model` is a timm name or a function. Keyword arguments are settings."""
    changes = {key.replace("_", "-"): value for key, value in changes.items()}
    settings = tiny({"algorithm": "fedsgd", "batch-size": len(labels), "lr": 1e-3} | changes)
    factory = model if callable(model) else None
    named = settings.but({"model": "test_vit" if factory else model})
    spec = describe(named, 10, image_size or side)
    torch.manual_seed(0)
    built = factory() if factory else build(spec)
    network = Network.for_job(
        Job.of(settings, spec, tuple("0123456789")), built, torch.device("cpu")
    )
    weights = network.weights.cpu().numpy().copy()
    images = photos(side)[np.arange(len(labels)) % len(PHOTOS)]
    parts = (
        torch.tensor(x, device=network.device).split(settings.batch_size) for x in (images, labels)
    )
    batches = list(map(Batch, *parts)) * (
        settings.local_epochs if settings.algorithm == "fedavg" else 1
    )
    vector = Trainer(network, settings).run(batches, 1)[0]
    update = Chain(settings).apply(vector, network.layout, len(labels), partial(stream, 0))
    sent = Broadcast(1, network.layout, weights, spec, Recipe.of(settings, side), factory)
    return Capture(sent, "0", update), Truth(images, photos(side)[len(labels) :])


def ssims(attack, capture, truth, device="cpu"):
    """With work to spare, so that the attack's own steps decide."""
    images = attack.reconstruct(Target(capture, torch.device(device)), Work(1e6)).cpu().numpy()
    return [match.ssim for match in score(images, LineUp(truth)).matches]
