"""From pixels to a model's input, and back."""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from flrsp.config.model_spec import ModelSpec


def preprocess(images: Tensor, spec: ModelSpec) -> Tensor:
    """Turn uint8 or [0, 1] images of any size into the model's input, on their device."""
    if images.dtype == torch.uint8:
        images = images / 255
    mean, std = _normalisation(spec, images.device)
    images = ((images - mean) / std).contiguous()  # a model may call `view`
    if images.shape[-1] != spec.image_size:
        images = F.interpolate(images, spec.image_size, mode="bilinear")
    return images


def denormalise(images: Tensor, spec: ModelSpec) -> Tensor:
    """Normalised pixels back in [0, 1]."""
    mean, std = _normalisation(spec, images.device)
    return (images * std + mean).nan_to_num(0.5).clamp(0, 1)


@lru_cache
def _normalisation(spec: ModelSpec, device: torch.device) -> tuple[Tensor, Tensor]:
    mean, std = torch.tensor([spec.mean, spec.std], device=device)[..., None, None]
    return mean, std
