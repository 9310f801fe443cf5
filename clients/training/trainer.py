"""One round of local work, and the flat vector that it produces."""

from collections.abc import Callable, Iterator
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from flrsp.clients.training.arithmetic import FromImages, is_mixed
from flrsp.clients.training.batches import Batch
from flrsp.clients.training.graphs import Graphed
from flrsp.clients.training.per_image import PerImage
from flrsp.config.schedule import learning_rate
from flrsp.config.training import Training
from flrsp.model.network import Network

Backward = Callable[[Batch], Tensor]
PART_PIXELS = 64 * 224**2
"""The most that goes through the model at once. It keeps a ViT-S below about 5 GB."""


class Steps(Protocol):
    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Batch]: ...


class Trainer:
    """Trains a network. It keeps buffers between rounds, but nothing that a client learned."""

    def __init__(
        self,
        network: Network,
        training: Training,
        head: nn.Module | None = None,
        graphs: bool = False,
    ):
        """With `head`, batches hold its inputs and not images."""
        self.network, self.training = network, training
        self._vector = torch.empty(network.layout.shared_size, device=network.device)
        self.forward = FromImages(network, is_mixed(network, training)) if head is None else head
        self._graphed = Graphed(self.forward, network) if graphs else None
        self._per_image: PerImage | None = None

    def per_image(self, like: Tensor) -> PerImage:
        """For DP, and batches such as this one."""
        self._per_image = self._per_image or PerImage(self.forward, torch.zeros_like(like[:1]))
        return self._per_image

    def run(
        self, batches: Steps, server_round: int, backward: Backward | None = None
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
        # A graph writes its gradient to the same memory each time, so parts could not add up.
        is_whole = size >= len(batch.images)
        forward, losses = self._graphed if self._graphed and is_whole else self.forward, []
        for images, labels in zip(batch.images.split(size), batch.labels.split(size), strict=True):
            loss = F.cross_entropy(forward(images), labels, reduction="sum")
            (loss / len(batch.images)).backward()
            losses.append(loss.detach())
        return torch.stack(losses).sum() / len(batch.images)

    def _local_epochs(self, batches: Steps, server_round: int, backward: Backward) -> Tensor:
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
