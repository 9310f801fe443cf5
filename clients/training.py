"""One round of local work, and the flat vector that it produces."""

import torch
import torch.nn.functional as F
from torch import Tensor

from clients.batches import Batch, Batches
from flrsp.network import Network
from flrsp.schedule import learning_rate
from flrsp.settings import Settings


class Trainer:
    """Trains a network. It keeps buffers between rounds, but nothing that a client learned."""

    def __init__(self, network: Network, settings: Settings):
        self.network, self.settings = network, settings
        self._vector = torch.empty(network.layout.shared_size, device=network.device)
        self._mixed = settings.precision == "bfloat16" or (
            settings.precision == "auto"
            and settings.algorithm == "fedavg"
            and network.device.type == "cuda"
            and torch.cuda.is_bf16_supported(including_emulation=False)
        )

    def run(self, batches: Batches | list[Batch], server_round: int) -> tuple[Tensor, float]:
        """The update before masking, valid until the next call, and the mean training loss.

        It holds the change of every shared tensor. Under FedSGD the gradient stands in place of
        the change of the trained ones.
        """
        network, vector = self.network, self._vector
        shared = network.weights[: len(vector)]
        if self.settings.algorithm == "fedavg":
            vector.copy_(shared)
            loss = self._local_epochs(batches, server_round)
            torch.sub(shared, vector, out=vector)
        else:
            split = network.layout.trained_size
            before = shared[split:].clone()
            (batch,) = batches
            loss = self.backward(batch)
            gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in network.trained]
            torch.cat([gradient.reshape(-1) for gradient in gradients], out=vector[:split])
            torch.sub(shared[split:], before, out=vector[split:])
        return vector, loss.item()

    def backward(self, batch: Batch) -> Tensor:
        """Leave the batch's gradient in the trained tensors, and return its loss."""
        self.network.train(len(batch.images))
        for parameter in self.network.trained:
            parameter.grad = None
        with torch.autocast(self.network.device.type, torch.bfloat16, enabled=self._mixed):
            loss = F.cross_entropy(self.network.logits(batch.images), batch.labels)
        loss.backward()
        return loss.detach()

    def _local_epochs(self, batches: Batches | list[Batch], server_round: int) -> Tensor:
        optimizer = self._optimizer()
        total = torch.zeros((), device=self.network.device)
        for step, batch in enumerate(batches):
            for group in optimizer.param_groups:
                group["lr"] = learning_rate(self.settings, server_round, step, len(batches))
            total += self.backward(batch)
            optimizer.step()
        return total / len(batches)

    def _optimizer(self) -> torch.optim.Optimizer:
        trained, settings = self.network.trained, self.settings
        groups = [
            {"params": [p for p in trained if p.ndim > 1], "weight_decay": settings.weight_decay},
            {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},
        ]
        if settings.optimizer == "sgd":
            return torch.optim.SGD(groups, momentum=settings.momentum, fused=True)
        return torch.optim.AdamW(groups, fused=True)
