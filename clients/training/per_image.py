"""The gradient of each image of a batch, in a form that is cheap to measure and to add up.

The gradient of a dense or convolutional layer is a product of its inputs and of the gradients at
its outputs, and both its norm and a weighted sum follow from those two (ghost clipping: Li et al.,
ICLR 2022; in one backward pass: Bu et al., ICML 2023). Any other tensor's gradient is computed
image by image. All runs under `vmap`, so no image can affect another's, whatever the model does.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CONVOLUTION_ARGUMENTS = 7
"""As `nn.Conv2d` passes them: input, weight, bias, stride, padding, dilation and groups."""
PRODUCTS_A_VALUE = 40
"""A core multiplies about so many numbers while it writes a value to memory and reads it twice."""
TRUSTED = 1e-4
"""The positions' terms of a squared norm can cancel, and a server can choose weights that make
them. Below this share of their size the result may be rounding, so it counts as this much."""
OnCall = Callable[[Callable[..., Any], Sequence[Any], Any], Any]


@dataclass(frozen=True)
class Whole:
    """One tensor's gradients, a row for each image."""

    rows: Tensor

    def squared_norms(self) -> Tensor:
        return torch.linalg.vector_norm(self.rows, dim=1).square()

    def of(self, images: Tensor) -> "Whole":
        return Whole(self.rows[images])

    def add_to(self, total: Tensor, factors: Tensor) -> None:
        total.view(-1).addmv_(self.rows.T, factors)


@dataclass(frozen=True)
class Factored:
    """A layer's gradients as `outputs.mT @ inputs`, both by image and then by position."""

    inputs: Tensor
    outputs: Tensor

    def squared_norms(self) -> Tensor:
        products = (self.inputs @ self.inputs.mT) * (self.outputs @ self.outputs.mT)
        uncancelled = products.diagonal(dim1=1, dim2=2).sqrt().sum(1).square()
        return torch.maximum(products.sum((1, 2)), TRUSTED * uncancelled)

    def of(self, images: Tensor) -> "Factored":
        return Factored(self.inputs[images], self.outputs[images])

    def add_to(self, total: Tensor, factors: Tensor) -> None:
        outputs = (self.outputs * factors[:, None, None]).flatten(0, 1)
        total.view(len(total), -1).addmm_(outputs.T, self.inputs.flatten(0, 1))


@dataclass(frozen=True)
class _Layer:
    weight: torch.Size
    output: torch.Size
    """For one image."""
    convolution: tuple[Any, ...] | None
    """Its kernel size, dilation, padding and stride, as `unfold` takes them."""

    @property
    def positions(self) -> int:
        return self.output.numel() // self.weight[0]

    @property
    def factor_values(self) -> int:
        """Those of its inputs and outputs, for one image."""
        return self.positions * (self.weight[0] + self.weight[1:].numel())

    @property
    def pays_to_factor(self) -> bool:
        """The factors take less memory than the gradient, and their norm takes less time."""
        whole, products = self.weight.numel(), self.positions * self.factor_values
        return self.factor_values < whole and products < PRODUCTS_A_VALUE * whole

    def gradients(self, inputs: Tensor, outputs: Tensor) -> Factored:
        count = len(inputs)
        if self.convolution:
            inputs = F.unfold(inputs.reshape(-1, *inputs.shape[-3:]), *self.convolution).mT
            outputs = outputs.flatten(-2).mT
        inputs, outputs = (each.reshape(count, -1, each.shape[-1]) for each in (inputs, outputs))
        return Factored(inputs, outputs)


class _Watching(TorchFunctionMode):
    """Passes the result of every PyTorch call through a function."""

    def __init__(self, on_call: OnCall):
        super().__init__()
        self.on_call = on_call

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        return self.on_call(function, (*args, *kwargs.values()), function(*args, **kwargs))


class PerImage:
    def __init__(self, module: nn.Module, example: Tensor):
        """`module` gives logits for a batch of inputs, and `example` is a batch of one."""
        self.module = module
        self.trained = {name: p for name, p in module.named_parameters() if p.requires_grad}
        self._layers = _layers_to_factor(module, self.trained, example)

    @property
    def values_an_image(self) -> int:
        """In the result of `gradients`. The model's activations come on top."""
        factored = {name: layer.factor_values for name, layer in self._layers.items()}
        return sum(factored.get(name, p.numel()) for name, p in self.trained.items())

    def gradients(self, inputs: Tensor, labels: Tensor) -> dict[str, Whole | Factored]:
        fixed = {name: self.trained[name].detach() for name in self._layers}
        others = {name: p.detach() for name, p in self.trained.items() if name not in fixed}
        names = {id(weight): name for name, weight in fixed.items()}
        zero = inputs.new_zeros((), dtype=torch.float32)
        zeros = {name: zero.expand(layer.output) for name, layer in self._layers.items()}

        def loss(
            others: dict[str, Tensor], zeros: dict[str, Tensor], one: Tensor, label: Tensor
        ) -> tuple[Tensor, dict[str, Tensor]]:
            seen = {}

            def tap(function: Any, args: Sequence[Any], output: Any) -> Any:
                """The gradient of a zero that is added to an output is that of the output."""
                if function in (F.linear, F.conv2d) and (name := names.get(id(args[1]))):
                    seen[name] = args[0].clone()  # the model may go on to change it in place
                    return output + zeros[name]
                return output

            with _Watching(tap):
                logits = functional_call(self.module, fixed | others, one[None])
            return F.cross_entropy(logits, label[None]), seen

        each = vmap(grad(loss, (0, 1), True), (None, None, 0, 0), randomness="different")
        with sdpa_kernel(SDPBackend.MATH):
            (whole, at_outputs), seen = each(others, zeros, inputs, labels)
        return {name: Whole(rows.reshape(len(inputs), -1)) for name, rows in whole.items()} | {
            name: self._layers[name].gradients(seen[name], at_outputs.pop(name)) for name in seen
        }


def _layers_to_factor(
    module: nn.Module, trained: Mapping[str, Tensor], example: Tensor
) -> dict[str, _Layer]:
    """The weights that one plain layer uses and nothing else does, where factoring pays."""
    names = {id(parameter): name for name, parameter in trained.items()}
    uses, layers = Counter[str](), {}

    def note(function: Any, args: Sequence[Any], output: Any) -> Any:
        if any(isinstance(each, Tensor) for each in tree_leaves(output)):  # not `weight.shape`
            uses.update(names[id(each)] for each in tree_leaves(args) if id(each) in names)
        if function in (F.linear, F.conv2d) and (name := names.get(id(args[1]))):
            if function is F.linear and args[1].ndim == 2:
                layers[name] = _Layer(args[1].shape, output.shape, None)
            elif function is F.conv2d and len(args) == CONVOLUTION_ARGUMENTS:
                _, weight, _, stride, padding, dilation, groups = args
                if groups == 1 and not isinstance(padding, str):
                    unfolding = (weight.shape[2:], dilation, padding, stride)
                    layers[name] = _Layer(weight.shape, output.shape, unfolding)
        return output

    with torch.no_grad(), _Watching(note):
        module(example)
    return {
        name: layer for name, layer in layers.items() if uses[name] == 1 and layer.pays_to_factor
    }
