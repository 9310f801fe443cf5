"""An attack's budget, counted in work and never by the clock, so that its result repeats.

The first step of a loop is metered: its arithmetic, the memory that it moves, and its operations.
That gives the seconds a step would take on two idle cores, and so the steps that the budget buys.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, Self

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

# Fitted to the built-in attacks on two cores of an AMD EPYC (Zen 3), to within about a third.
FLOPS_A_SECOND = 1.5e11
BYTES_A_SECOND = 2.7e10
SECONDS_AN_OPERATION = 5.5e-6


class _Meter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.flops = self.bytes = self.operations = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.operations += 1
        if not func.is_view:
            tensors = (leaf for leaf in tree_leaves((args, result)) if isinstance(leaf, Tensor))
            self.bytes += sum(tensor.numel() * tensor.element_size() for tensor in tensors)
        if count_flops := flop_registry.get(func.overloadpacket):
            self.flops += count_flops(*args, **(kwargs or {}), out_val=result)
        return result

    @property
    def seconds(self) -> float:
        arithmetic, memory = self.flops / FLOPS_A_SECOND, self.bytes / BYTES_A_SECOND
        return arithmetic + memory + max(1, self.operations) * SECONDS_AN_OPERATION


class Work:
    """Use it in a `with` block, which takes the meter off if a step raises."""

    def __init__(self, seconds: float):
        self.seconds, self.spent = seconds, 0.0
        self._metering = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._metering.close()

    @property
    def left(self) -> float:
        return self.seconds - self.spent

    def progress(self, steps: int, share: float = 1) -> Iterator[float]:
        """Rises from 0 towards 1 in `steps`, or in as many as `share` of the budget buys.

        A schedule that follows it anneals fully either way.
        """
        allowed = min(self.left, share * self.seconds)
        meter = self._metering.enter_context(_Meter())
        yield 0.0
        self._metering.close()
        self.spent += meter.seconds
        steps = min(steps, int(allowed / meter.seconds))
        for step in range(1, steps):
            self.spent += meter.seconds
            yield step / steps
