"""Example-level DP-SGD: Opacus clips each image's gradient and noise is added to the sum."""

import secrets
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from opacus.optimizers import DPOptimizer
from torch import Tensor
from torch.func import functional_call, grad, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from flrsp.clients.training.batches import Batch
from flrsp.config.privacy import Mechanism
from flrsp.model.network import Network
from flrsp.model.pixels import preprocess

CPU_BYTES = 1 << 29
"""For the gradients and activations of the images that are in work at one time."""
GPU_PARTS = 64
"""On a GPU, one such part of its memory: clipping makes copies, and five workers share a card."""
ACTIVATIONS_PER_PIXEL = 200
"""Roughly what a ResNet34 or a ViT-S keeps for its backward pass."""


def fresh_noise(like: Tensor) -> Tensor:
    """Standard normal noise seeded by the operating system.

    PyTorch's CPU generator keeps only 32 bits of a seed, which a server could search.
    """
    if like.is_cuda:
        generator = torch.Generator(like.device).manual_seed(secrets.randbits(64))
        return torch.empty_like(like).normal_(generator=generator)
    return torch.from_numpy(np.random.default_rng().standard_normal(like.shape, np.float32))


class _Clipper(DPOptimizer):  # type: ignore[misc]
    def add_noise(self) -> None:
        size = self.noise_multiplier * self.max_grad_norm
        for parameter in self.params:
            parameter.grad = parameter.summed_grad.add_(fresh_noise(parameter), alpha=size)


@dataclass(frozen=True)
class PrivateGradient:
    """Stands in for a backward pass. It gives no loss, so nothing leaves without noise."""

    network: Network
    mechanism: Mechanism
    clip: float
    images: int

    def __call__(self, batch: Batch) -> Tensor:
        network, expected = self.network, self.mechanism.sample_rate * self.images
        network.train(batch_size=1)  # no image may affect another's gradient
        clipper = _Clipper(
            torch.optim.SGD(network.trained),
            noise_multiplier=self.mechanism.noise_multiplier,
            max_grad_norm=self.clip,
            expected_batch_size=expected,
        )
        for parameter in clipper.params:
            parameter.summed_grad = torch.zeros_like(parameter)
        size = self._images_at_a_time()
        for start in range(0, len(batch.images), size):
            gradients = self._per_image(*(part[start : start + size] for part in batch))
            for parameter, gradient in zip(clipper.params, gradients, strict=True):
                parameter.grad_sample = gradient.nan_to_num(0, 0, 0)
            clipper.clip_and_accumulate()
        clipper.add_noise()
        for parameter in clipper.params:
            parameter.grad_sample = None
            parameter.grad /= expected
        return torch.tensor(torch.nan, device=network.device)

    def _images_at_a_time(self) -> int:
        network, room = self.network, CPU_BYTES
        if network.device.type == "cuda":
            room = torch.cuda.get_device_properties(network.device).total_memory // GPU_PARTS
        values = network.layout.trained_size + ACTIVATIONS_PER_PIXEL * network.spec.image_size**2
        return max(1, room // (4 * values))

    def _per_image(self, images: Tensor, labels: Tensor) -> list[Tensor]:
        """Opacus's hooks refuse BatchNorm even when it is frozen; `vmap` takes any model."""
        network = self.network

        def loss(weights: list[Tensor], image: Tensor, label: Tensor) -> Tensor:
            named = dict(zip(network.layout.trained, weights, strict=True))
            return F.cross_entropy(functional_call(network.model, named, image[None]), label[None])

        weights = [parameter.detach() for parameter in network.trained]
        with sdpa_kernel(SDPBackend.MATH):
            each = vmap(grad(loss), in_dims=(None, 0, 0), randomness="different")
            return each(weights, preprocess(images, network.spec), labels)
