"""One round of local work, and the flat vector that it produces."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from flrsp.clients.training.batches import Batch, Batches
from flrsp.config.schedule import learning_rate
from flrsp.config.training import Training
from flrsp.model.network import Network

Backward = Callable[[Batch], Tensor]
PART_PIXELS = 64 * 224**2
"""The most that goes through the model at once. It keeps a ViT-S below about 5 GB."""


class Trainer:
    """Trains a network. It keeps buffers between rounds, but nothing that a client learned."""

    def __init__(self, network: Network, training: Training):
        self.network, self.training = network, training
        self._vector = torch.empty(network.layout.shared_size, device=network.device)
        self._mixed = training.precision == "bfloat16" or (
            training.precision == "auto"
            and training.algorithm == "fedavg"
            and network.device.type == "cuda"
            and torch.cuda.is_bf16_supported(including_emulation=False)
        )

    def run(
        self, batches: Batches | list[Batch], server_round: int, backward: Backward | None = None
    ) -> tuple[Tensor, float]:
        """The update before masking, valid until the next call, and the mean training loss.

        It holds the change of every shared tensor. Under FedSGD the gradient stands in place of
        the change of the trained ones. `backward` replaces the plain backward pass.
        """
        backward = backward or self.backward
        network, vector = self.network, self._vector
        shared = network.weights[: len(vector)]
        if self.training.algorithm == "fedavg":
            vector.copy_(shared)
            loss = self._local_epochs(batches, server_round, backward)
            torch.sub(shared, vector, out=vector)
        else:
            split = network.layout.trained_size
            before = shared[split:].clone()
            (batch,) = batches
            loss = backward(batch)
            gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in network.trained]
            torch.cat([gradient.reshape(-1) for gradient in gradients], out=vector[:split])
            torch.sub(shared[split:], before, out=vector[split:])
        return vector, loss.item()

    def backward(self, batch: Batch) -> Tensor:
        """Leave the batch's gradient in the trained tensors, and return its loss."""
        self.network.train(len(batch.images))
        for parameter in self.network.trained:
            parameter.grad = None
        # Without batch statistics a large batch can go in parts, which bounds the memory.
        size = max(1, PART_PIXELS // self.network.spec.image_size**2)
        if any(layer.training for layer in self.network.batchnorms.values()):
            size = len(batch.images)
        losses = []
        for images, labels in zip(batch.images.split(size), batch.labels.split(size), strict=True):
            with torch.autocast(self.network.device.type, torch.bfloat16, enabled=self._mixed):
                loss = F.cross_entropy(self.network.logits(images), labels, reduction="sum")
            (loss / len(batch.images)).backward()
            losses.append(loss.detach())
        return torch.stack(losses).sum() / len(batch.images)

    def _local_epochs(
        self, batches: Batches | list[Batch], server_round: int, backward: Backward
    ) -> Tensor:
        optimizer = self._optimizer()
        total = torch.zeros((), device=self.network.device)
        start = [p.detach().clone() for p in self.network.trained] if self.training.fedprox else []
        for step, batch in enumerate(batches):
            for group in optimizer.param_groups:
                group["lr"] = learning_rate(self.training, server_round, step, len(batches))
            total += backward(batch)
            if self.training.fedprox:
                self._pull_towards(start)
            optimizer.step()
        return total / len(batches)

    @torch.no_grad()
    def _pull_towards(self, start: list[Tensor]) -> None:
        """Add the gradient of FedProx's mu / 2 * |w - start|² (Li et al., MLSys 2020).

        It reads no image, so under DP it needs neither clipping nor noise.
        """
        for parameter, origin in zip(self.network.trained, start, strict=True):
            if parameter.grad is not None:
                parameter.grad.add_(parameter - origin, alpha=self.training.fedprox)

    def _optimizer(self) -> torch.optim.Optimizer:
        trained, training = self.network.trained, self.training
        groups = [
            {"params": [p for p in trained if p.ndim > 1], "weight_decay": training.weight_decay},
            {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},
        ]
        if training.optimizer == "sgd":
            return torch.optim.SGD(groups, momentum=training.momentum, fused=True)
        return torch.optim.AdamW(groups, fused=True)
