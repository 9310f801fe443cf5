"""The precision and the memory layout in which local training runs."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from flrsp.config.training import Training
from flrsp.model.network import Network
from flrsp.model.pixels import preprocess
from flrsp.plugins import is_plugin

SMALLEST_MIXED_SIDE = 64
"""On a CPU. With smaller images, converting the weights costs about what bfloat16 saves."""
LARGEST_PLAIN_ATTENTION_SIDE = 160
"""On a CPU, the backward pass of fused bfloat16 attention is slow for few tokens: at 96 px it is
two fifths of a ViT's step. Above this size it is about as quick, and needs far less memory."""


def is_mixed(network: Network, training: Training) -> bool:
    """Whether matrix products and convolutions run in bfloat16."""
    if training.dp_epsilon:  # it clips by norms, which have to be exact
        return False
    if training.precision != "auto" or training.algorithm == "fedsgd":
        return training.precision == "bfloat16"
    if network.device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    is_large = network.spec.image_size >= SMALLEST_MIXED_SIDE
    return is_large and cpu_has_bfloat16() and not _is_mobile(network)


def _is_mobile(network: Network) -> bool:
    """Depthwise convolutions with BatchNorm, as in EfficientNet and MobileNet, are bound by memory.
    On a CPU, bfloat16 makes them up to a third slower."""
    convolutions = (each for each in network.model.modules() if isinstance(each, nn.Conv2d))
    return bool(network.batchnorms) and any(1 < c.groups == c.in_channels for c in convolutions)


def cpu_has_bfloat16() -> bool:
    """Without these instructions PyTorch emulates it, which is slower than float32."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


class FromImages(nn.Module):
    """The whole model, from a batch's pixels to its logits."""

    def __init__(self, network: Network, mixed: bool = False):
        super().__init__()
        self.model, self.spec, self.mixed = network.model, network.spec, mixed
        # bfloat16 convolutions want the channels last. A user's own model may call `view`.
        self.channels_last = mixed and not is_plugin(self.spec.name)
        is_small = self.spec.image_size <= LARGEST_PLAIN_ATTENTION_SIDE
        self.plain_attention = mixed and is_small and network.device.type == "cpu"

    def forward(self, images: Tensor) -> Tensor:
        inputs = preprocess(images, self.spec)
        if self.channels_last:
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        plain_attention = self.plain_attention and torch.is_grad_enabled()
        # A CUDA graph cannot hold autocast's cache, and no weight is used twice anyway.
        with (
            torch.autocast(inputs.device.type, torch.bfloat16, self.mixed, cache_enabled=False),
            sdpa_kernel(SDPBackend.MATH) if plain_attention else nullcontext(),
        ):
            logits: Tensor = self.model(inputs)
        return logits.float()
