"""Finding BatchNorm layers, and telling which statistics they use."""

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm


def batchnorms(model: nn.Module) -> dict[str, _BatchNorm]:
    return {name: layer for name, layer in model.named_modules() if isinstance(layer, _BatchNorm)}


def uses_batch_statistics(batchnorm: str, batch_size: int) -> bool:
    """One image has no batch statistics where a feature map shrinks to 1 x 1, so a batch of
    one is normalised with the stored ones."""
    return batchnorm == "train" and batch_size > 1
