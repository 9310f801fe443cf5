"""Gradient matching on one image, on the kind of net it was published for and on ResNet34.

.venv/bin/python -m scripts.gradient_matching DATASET [SECONDS]
"""

import sys
from dataclasses import replace
from functools import partial
from statistics import median

import torch

from flrsp.attacks.inversion.matching import GradientMatching
from flrsp.attacks.target import Target
from flrsp.attacks.work import Work
from flrsp.captures.capture import Capture
from flrsp.clients.training.batches import Batch
from flrsp.clients.training.trainer import Trainer
from flrsp.config.settings import Settings
from flrsp.defences.chain import Chain
from flrsp.experiments.audit.scoring import ssim
from flrsp.experiments.run.preparation import prepare
from flrsp.experiments.study.convnet import convnet
from flrsp.memory import reuse_memory
from flrsp.model.network import Network
from flrsp.seeds import stream
from flrsp.tensors import pick_device

IMAGES = 3
CASES = ((0, False), (0.5, False), (0.5, True))


if __name__ == "__main__":
    reuse_memory()
    job = {"dataset": sys.argv[1], "model": "resnet34", "pretrained": True, "algorithm": "fedsgd"}
    prepared, device = prepare(Settings.parse(job)), pick_device("auto")
    seconds = float(sys.argv[2]) if len(sys.argv) > 2 else 30
    dataset, first = prepared.dataset, prepared.first_broadcast()
    assert dataset is not None
    for name, factory in (("ConvNet", convnet), ("ResNet34", None)):
        network = Network.for_job(prepared.job, factory() if factory else prepared.model, device)
        weights = network.weights.cpu().numpy().copy()
        sent = replace(first, layout=network.layout, weights=weights, factory=factory)
        for rate, aware in CASES:
            scores, chain = [], Chain(prepared.settings.but({"mask-rate": rate}))
            for index in dataset.train[:IMAGES]:
                arrays = dataset.images[[index]], dataset.labels[[index]]
                batch = Batch(*(torch.tensor(array, device=network.device) for array in arrays))
                gradient = Trainer(network, prepared.settings).run([batch], 1)[0]
                update = chain.apply(gradient, network.layout, 1, partial(stream, int(index)))
                target = Target(Capture(sent, "0", update), network.device)
                image = GradientMatching(aware).reconstruct(target, Work(seconds))[0]
                scores.append(ssim(image.cpu().numpy(), dataset.images[index]))
            print(f"{name}, R = {rate}, mask-aware {aware}: median SSIM {median(scores):.2f}")
