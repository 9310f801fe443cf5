"""Replaying a model's forward and backward pass as CUDA graphs, which saves launching kernels."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from flrsp.model.network import Network

MAX_GRAPHS = 4
"""Each keeps its own activations. A client's even batches have two sizes."""


class Graphed(nn.Module):
    """One graph for each shape of batch. `Network.load` leaves the tensors in their place."""

    def __init__(self, module: nn.Module, network: Network):
        super().__init__()
        self.module, self.network = module, network
        self._graphs: dict[torch.Size, Callable[[Tensor], Tensor]] = {}

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.shape not in self._graphs and len(self._graphs) < MAX_GRAPHS:
            self._graphs[inputs.shape] = self._capture(inputs)
        return self._graphs.get(inputs.shape, self.module)(inputs)

    def _capture(self, inputs: Tensor) -> Callable[[Tensor], Tensor]:
        """Capturing runs trial passes, which must leave no trace in statistics or random draws."""
        buffers = list(self.network.model.buffers())
        before = [buffer.clone() for buffer in buffers]
        wrapper = nn.Sequential(self.module)  # PyTorch replaces the `forward` of what it is given
        with torch.random.fork_rng([inputs.device] if inputs.is_cuda else []):
            torch.cuda.make_graphed_callables(wrapper, (inputs.clone(),), allow_unused_input=True)
        for buffer, old in zip(buffers, before, strict=True):
            buffer.copy_(old)
        return wrapper
