"""Fitting another app's model to the arrays that its messages held."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from flrsp.captures.capture import Stored
from flrsp.errors import BadInputError
from flrsp.model.layout import Layout

Factory = Callable[[], nn.Module]


def with_two_logits(factory: Factory) -> nn.Module:
    """The cross-entropy of the logits (0, z) is the binary cross-entropy of z."""

    def widen(model: nn.Module, inputs: object, logits: Tensor) -> Tensor:
        if logits.ndim > 1 and logits.shape[1] > 1:
            return logits
        return torch.stack([torch.zeros_like(logits.flatten()), logits.flatten()], 1)

    model = factory()
    model.register_forward_hook(widen)
    return model


class WholeModel:
    """The app's arrays under the model's own names, beside all that the app kept back."""

    def __init__(self, stored: Stored, factory: Factory, label: str):
        self._sent, state = stored.layout, _state(factory, seed=0)
        self._names = _names(stored.layout, state)
        for sent, name in self._names.items():
            found = tuple(state[name].shape) if name in state else "no such tensor"
            if found != stored.layout.shapes[sent]:
                raise BadInputError(
                    f"The capture was made with another model: its tensor {name} has shape "
                    f"{stored.layout.shapes[sent]}, and {label} has {found}."
                )
        kept = [name for name in state if name not in self._names.values()]
        again = _state(factory, seed=1)
        if random := [name for name in kept if not state[name].equal(again[name])]:
            raise BadInputError(
                f"The app does not share {random[0]}, and {label} draws it at random. Name a "
                "function that also loads the tensors that clients keep."
            )
        # Statistics that are kept back count as withheld: clients still normalise by batch.
        model = factory()
        parameters = dict(model.named_parameters())
        self.layout = Layout.of(model, frozen=[name for name in kept if name in parameters])
        self.weights = self.rearranged(stored.weights, self.layout.flatten(state).numpy())

    def rearranged(self, vector: np.ndarray, onto: np.ndarray) -> np.ndarray:
        """Copy a vector in the app's order into one in the model's, as far as that reaches."""
        for sent, name in self._names.items():
            place = self.layout.slices.get(name)
            if place and place.stop <= len(onto):
                onto[place] = vector[self._sent.slices[sent]]
        return onto


def _state(factory: Factory, seed: int) -> dict[str, Tensor]:
    torch.manual_seed(seed)
    return factory().state_dict()


def _names(layout: Layout, state: dict[str, Tensor]) -> dict[str, str]:
    """A `NumPyClient` numbers its arrays. An app may also send one submodule, by its own names."""
    sent, own = list(layout.shapes), list(state)
    if all(name.isdecimal() and int(name) < len(own) for name in sent):
        return {name: own[int(name)] for name in sent}
    prefixes = {name.removesuffix(sent[0]) for name in own if name.endswith(f".{sent[0]}")}
    fitting = [
        prefix
        for prefix in prefixes
        if all(prefix + n in state and state[prefix + n].shape == layout.shapes[n] for n in sent)
    ]
    prefix = fitting[0] if sent[0] not in state and len(fitting) == 1 else ""
    return {name: prefix + name for name in sent}
