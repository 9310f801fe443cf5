"""Example-level DP-SGD: each image's gradient is clipped, and noise is added to their sum."""

import math
import secrets

import numpy as np
import torch
from torch import Tensor

from flrsp.clients.training.batches import Batch
from flrsp.clients.training.per_image import PerImage
from flrsp.clients.training.trainer import Trainer
from flrsp.config.privacy import Mechanism
from flrsp.rounding import ceil_div
from flrsp.updates.update import CHUNK

CPU_BYTES = 1 << 30
"""For the gradients and activations of the images that are in work at one time."""
GPU_PARTS = 32
"""On a GPU, one such part of its memory, since five workers share a card."""
ACTIVATIONS_PER_PIXEL = 200
"""Roughly what a ResNet34 or a ViT-S keeps for its backward pass."""
TINY_NORM = 1e-6
"""Added to a norm before dividing by it, as Opacus does."""


def fresh_noise(like: Tensor) -> Tensor:
    """Standard normal noise seeded by the operating system.

    PyTorch's CPU generator keeps only 32 bits of a seed, which a server could search. So on a
    CPU this is PyTorch's method, Box and Muller's, on NumPy's draws. Their 53 bits let the tails
    reach 8.5 deviations, and it takes half the time of NumPy's own normals.
    """
    if like.is_cuda:
        source = torch.Generator(like.device).manual_seed(secrets.randbits(64))
        return torch.empty_like(like).normal_(generator=source)
    generator, pairs = np.random.default_rng(), ceil_div(like.numel(), 2)
    noise = torch.empty(2, pairs)
    for chunk in noise.split(CHUNK, dim=1):
        for_radius, turns = torch.from_numpy(1 - generator.random(chunk.shape)).float()
        angle = turns.mul_(2 * math.pi)
        torch.cos(angle, out=chunk[0])
        torch.sin(angle, out=chunk[1])
        chunk *= for_radius.log_().mul_(-2).sqrt_()
    return noise.view(-1)[: like.numel()].view_as(like)


class PrivateGradient:
    """Stands in for a backward pass. It gives no loss, so nothing leaves without noise."""

    def __init__(self, trainer: Trainer, mechanism: Mechanism, clip: float, images: int):
        self.trainer, self.network, self.clip = trainer, trainer.network, clip
        self.expected = mechanism.sample_rate * images
        self.deviation = mechanism.noise_multiplier * clip / self.expected

    def __call__(self, batch: Batch) -> Tensor:
        network = self.network
        network.train(batch_size=1)  # no image may affect another's gradient
        noise = fresh_noise(network.weights[: network.layout.trained_size]).mul_(self.deviation)
        for name, parameter in zip(network.layout.trained, network.trained, strict=True):
            parameter.grad = network.layout.view(noise, name)
        if len(batch.images):
            per_image = self.trainer.per_image(batch.images)
            size = self._images_at_a_time(per_image)
            for part in zip(batch.images.split(size), batch.labels.split(size), strict=True):
                self._add_clipped(per_image, *part)
        return torch.tensor(torch.nan, device=network.device)

    def _add_clipped(self, per_image: PerImage, inputs: Tensor, labels: Tensor) -> None:
        gradients = per_image.gradients(inputs, labels)
        norms = torch.stack([each.squared_norms() for each in gradients.values()]).sum(0).sqrt()
        if not (finite := norms.isfinite()).all():  # a NaN in the sum would tell of its image
            gradients = {name: each.of(finite) for name, each in gradients.items()}
        factors = (self.clip / (norms[finite] + TINY_NORM)).clamp(max=1) / self.expected
        for name, each in gradients.items():
            total = per_image.trained[name].grad
            assert total is not None
            each.add_to(total, factors)

    def _images_at_a_time(self, per_image: PerImage) -> int:
        network, room = self.network, CPU_BYTES
        if network.device.type == "cuda":
            room = torch.cuda.get_device_properties(network.device).total_memory // GPU_PARTS
        values = per_image.values_an_image + ACTIVATIONS_PER_PIXEL * network.spec.image_size**2
        return max(1, room // (4 * values))
