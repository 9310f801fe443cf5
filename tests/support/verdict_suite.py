"""How often an audit is wrong, in either direction. The tests run a part of it.

python -m tests.support.verdict_suite leaking|non-members [DATASET]
"""

import logging
import os
import sys
import tempfile
from collections import Counter
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from flwr.supercore.task_identity import TaskIdentity
from PIL import Image

from flrsp.attacks.registry import ATTACKS
from flrsp.captures.capture import Capture
from flrsp.captures.truth import Truth
from flrsp.clients.node import Node
from flrsp.clients.simulated import SharedByClients, Simulated
from flrsp.config.floors import FLOORS
from flrsp.config.settings import Settings
from flrsp.data.dataset import load
from flrsp.data.photos import CLASSES
from flrsp.data.samples import photograph
from flrsp.experiments.audit.check import check_update
from flrsp.experiments.audit.examination import Examination
from flrsp.experiments.audit.options import AuditOptions
from flrsp.experiments.audit.runs import audit_run
from flrsp.experiments.audit.saved import SavedAttempts
from flrsp.experiments.run.preparation import prepare
from flrsp.experiments.runtime.environment import NO_OUTSIDE_CONTACT
from flrsp.storage.run_folder import RunFolder
from flrsp_app.api import Unmask
from tests.support.flower_patterns import ADVANCED, QUICKSTART
from tests.support.other_apps import mod

OPTIONS = AuditOptions.parse({"budget": 8, "example": False, "device": "cpu", "updates": 1})
CNN = {"model": "tests.support.updates:strided"}
VIT = {"model": "vit_tiny_patch16_224", "model-args": "depth=2", "image-size": 96}
ONE_IMAGE = {"algorithm": "fedsgd", "batch-size": 1}
TWO_IMAGES = {"algorithm": "fedsgd", "batch-size": 2}
LOCAL_STEPS = {"max-train": 4, "clients": 2, "batch-size": 1, "optimizer": "sgd", "lr": 1e-3}
ABOVE_THE_FLOOR = {
    "model": "resnet18",
    "pretrained": True,
    "batchnorm": "frozen",
    "algorithm": "fedsgd",
    "batch-size": FLOORS["fedsgd"],
}
WEAK_DEFENCES = [
    {"mask-rate": 0},
    {"mask-rate": 0.5},
    {"mask-rate": 0.8},
    {"top-k": 0.3},
    {"bits": 4},
    {"noise": 0.05},
    {"frozen": "*.bias"},
]


def settings_of(changes):
    return Settings.parse({"clients": 1, "rounds": 1, "device": "cpu"} | changes)


def ours(changes, folder, dataset):
    return check_update(settings_of({"dataset": dataset} | changes), folder / "audit", OPTIONS)


def of_photographs(side, brightness, changes, folder, dataset):
    """Crops of the embedded photographs, at a size and a brightness that `dataset` lacks."""
    generator = np.random.default_rng(0)
    for name, number in product(CLASSES, range(4)):
        left, top = generator.integers(np.array(photograph(name).size) - 224).tolist()
        crop = photograph(name).crop((left, top, left + 224, top + 224)).resize((side, side))
        (folder / "data" / name).mkdir(parents=True, exist_ok=True)
        dimmed = (np.asarray(crop) * brightness).astype(np.uint8)
        Image.fromarray(dimmed).save(folder / "data" / name / f"{number}.png")
    return ours(changes, folder, str(folder / "data"))


def other_app(pattern, images, mask_rate, folder, dataset):
    data = load(settings_of({"dataset": dataset}), 32)
    order = np.random.default_rng([images, round(10 * mask_rate)]).permutation(data.train)
    masked = {"mods": [mod(mask_rate)], "wrap": Unmask} if mask_rate else {}
    typed = pattern.capture(folder, data, order[:images], order[-max(images, 120) :], **masked)
    return audit_run(RunFolder(folder), folder / "audit", OPTIONS, typed=typed)


def leaking_updates():
    """Each is too small for its defence, or large and without one that hides membership."""
    changes = [
        *(CNN | kind | d for kind, d in product((ONE_IMAGE, LOCAL_STEPS), WEAK_DEFENCES)),
        *(CNN | TWO_IMAGES | {"augment": kind} for kind in ("none", "flip", "crop-flip")),
        *(VIT | ONE_IMAGE | defence for defence in WEAK_DEFENCES),
        VIT | {"algorithm": "fedsgd", "batch-size": 8},
        CNN | {"max-train": 4, "batch-size": 2},
        CNN | ONE_IMAGE | {"defence": "examples/plugins/signs.py:signs"},
        CNN | {"algorithm": "fedsgd", "batch-size": 2, "max-train": 2, "dp-epsilon": 10_000},
        *(CNN | {"algorithm": "fedsgd", "batch-size": size} for size in (8, 64)),
        ABOVE_THE_FLOOR,
        *({"model": "resnet18"} | ONE_IMAGE | {"mask-rate": rate} for rate in (0, 0.5, 0.8)),
    ]
    cases = [partial(ours, change | {"seed": seed}) for seed, change in enumerate(changes)]
    for seed, (model, rate) in enumerate(product((CNN, VIT), (0, 0.5, 0.8))):
        one = model | ONE_IMAGE | {"mask-rate": rate, "seed": seed}
        cases.append(partial(of_photographs, 32, 1 / 16, one))
        cases.append(partial(of_photographs, 224, 1, one | {"image-size": 224}))
    for pattern, images, rate in product((QUICKSTART, ADVANCED), (1, 2, 4, 32), (0, 0.5)):
        cases.append(partial(other_app, pattern, images, rate))
    return cases


def against_non_members(dataset, folder, updates, pools):
    """Whether pictures, and whether membership, were said to leak, for real attacks on real
    updates whose `originals` are replaced by images that were not in them."""
    kinds = [(1, 1, 100), (2, 8, 300), (8, 200, 400), (64, 500, 500), (4, 1200, 300)]
    for seed in range(updates):
        images, originals, strangers = kinds[seed % len(kinds)]
        changes = {"dataset": dataset, "algorithm": "fedsgd", "batch-size": images, "seed": seed}
        prepared = prepare(settings_of(CNN | changes))
        data, sent = prepared.dataset, prepared.first_broadcast()
        client = Node(Simulated(SharedByClients(prepared.settings, data), 0)).client(
            prepared.job, seed
        )
        capture = Capture(sent, "0", client.update(sent.weights, 1)[0])
        members = {image.tobytes() for image in client.truth().sample.originals}
        outside = [index for index in data.train if data.images[index].tobytes() not in members]
        saved = SavedAttempts(folder / str(seed))  # so the pictures are rebuilt only once
        for pool in range(pools):
            drawn = np.random.default_rng([seed, pool]).choice(
                outside, originals + strangers, False
            )
            truth = Truth(*np.split(data.images[drawn], [originals]), data.labels[drawn])
            finding = Examination(capture, truth, torch.device("cpu"), saved).run(ATTACKS, 4)
            assert finding.attempts
            assert finding.membership
            yield finding.pictures_leak, finding.membership_leaks


def main(part, dataset="photos"):
    os.environ.update(NO_OUTSIDE_CONTACT)
    TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
    logging.getLogger("flwr").setLevel(logging.ERROR)
    counts = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        if part == "leaking":
            for number, case in enumerate(leaking_updates()):
                audit = case(Path(scratch, str(number)), dataset)
                print(number, audit.verdicts, audit.sentence, flush=True)
                counts[audit.verdict] += 1
                counts.update(finding.problem for finding in audit.findings if finding.problem)
        else:
            for pictures, membership in against_non_members(dataset, Path(scratch), 20, 5):
                counts.update(audits=1, pictures=pictures, membership=membership)
    print(dict(counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
