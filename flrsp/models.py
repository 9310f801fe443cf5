"""Building timm classifiers and feeding them images."""

from functools import lru_cache

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from flrsp.bare_block import strip_first_block
from flrsp.errors import BadInputError, FlrspError
from flrsp.plan import ModelSpec


def usual_size(name: str) -> tuple[int, bool]:
    """The input size that the model was made for, and whether it is built for that size only."""
    config = timm.get_pretrained_cfg(name)
    return (config.input_size[-1], config.fixed_input_size) if config else (224, False)


def describe(name: str, classes: int, image_size: int, first_block: str = "stock") -> ModelSpec:
    config = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    return ModelSpec(
        name=name,
        classes=classes,
        image_size=image_size,
        mean=config.mean,
        std=config.std,
        first_block=first_block,
    )


def build(spec: ModelSpec, pretrained: bool = False) -> nn.Module:
    if not timm.is_model(spec.name):
        raise BadInputError(f"timm has no model '{spec.name}'.")
    size, fixed = usual_size(spec.name)
    resized = {"img_size": spec.image_size} if fixed and size != spec.image_size else {}
    try:
        model: nn.Module = timm.create_model(
            spec.name, pretrained, num_classes=spec.classes, **resized
        )
    except Exception as error:  # timm and the hub client raise many unrelated types
        what = "load the pretrained weights of" if pretrained else "build"
        kind = FlrspError if pretrained else BadInputError
        raise kind(f"Could not {what} {spec.name} at {spec.image_size} px: {error}") from error
    if spec.first_block == "bare":
        strip_first_block(model)
    return model


def preprocess(images: Tensor, spec: ModelSpec) -> Tensor:
    """Turn uint8 or [0, 1] images of any size into the model's input, on their device."""
    if images.dtype == torch.uint8:
        images = images / 255
    mean, std = _normalisation(spec, images.device)
    images = (images - mean) / std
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


def batchnorms(model: nn.Module) -> dict[str, _BatchNorm]:
    return {name: layer for name, layer in model.named_modules() if isinstance(layer, _BatchNorm)}


def uses_batch_statistics(batchnorm: str, batch_size: int) -> bool:
    """One image has no batch statistics where a feature map shrinks to 1 x 1, so a batch of
    one is normalised with the stored ones."""
    return batchnorm == "train" and batch_size > 1


def pick_device(choice: str) -> torch.device:
    if choice == "cuda" and not torch.cuda.is_available():
        raise BadInputError(
            "device=cuda, but PyTorch sees no GPU here. Check the driver and "
            "CUDA_VISIBLE_DEVICES, or set device=cpu. Under plain `flwr run`, clients get a GPU "
            'only with --federation-config "client-resources-num-gpus=0.2".'
        )
    return torch.device("cuda" if choice != "cpu" and torch.cuda.is_available() else "cpu")
