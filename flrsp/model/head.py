"""Which of a model's tensors are its head, whatever the model calls it."""

from collections.abc import Sequence

from torch import nn

from flrsp.config.training import BACKBONE


def head_of(model: nn.Module) -> list[str]:
    """The names of timm's classifier, or else of the last module that has parameters."""
    names = {module: name for name, module in model.named_modules()}
    found = getattr(model, "get_classifier", lambda: None)()
    heads = [
        names[head] for head in (found if isinstance(found, tuple) else [found]) if head in names
    ]
    last = list(dict(model.named_parameters()))[-1]
    return heads or [last.rpartition(".")[0] or last]


def lies_in_head(model: nn.Module, tensors: Sequence[str]) -> bool:
    heads = tuple(f"{head}." for head in head_of(model))
    return all(f"{tensor}.".startswith(heads) for tensor in tensors)


def spelled_out(frozen: Sequence[str], model: nn.Module) -> list[str]:
    """With patterns in place of the word `backbone`, unless the model has a module of that name."""
    if BACKBONE not in frozen or hasattr(model, BACKBONE):
        return list(frozen)
    all_but_the_head = ["*", *(f"!{head}" for head in head_of(model))]
    return [each for word in frozen for each in (all_but_the_head if word == BACKBONE else [word])]
