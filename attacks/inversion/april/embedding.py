"""A vision transformer's patch and position embeddings, found from the model's structure."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from flrsp.attacks.target import Target

EXTRA_TOKENS = 8
"""The most class and register tokens that a ViT in timm has."""


@dataclass(frozen=True)
class Embedding:
    projection: str
    """The name of the convolution that embeds each patch."""
    position: str
    """The name of the position embedding."""
    patch: int
    grid: int
    resize: Tensor
    """The model's bilinear resizing along one axis, as a matrix."""

    @classmethod
    def find(cls, target: Target) -> Self | None:
        """None unless the model has both and the update holds the position embedding."""
        if not target.layers:
            return None
        name, (first, shape) = next(iter(target.layers.items()))
        if not isinstance(first, nn.Conv2d):
            return None
        patch = first.kernel_size[0]
        if {*first.kernel_size, *first.stride} != {patch} or first.padding != (0, 0):
            return None
        grid = shape[-1] // patch
        for position, size in target.layout.trained.items():
            fits = len(size) == 3 and size[0] == 1 and size[2] == first.out_channels
            if fits and 0 <= size[1] - grid**2 <= EXTRA_TOKENS and target.shares(position):
                identity = torch.eye(target.shape[-1], dtype=torch.float64, device=target.device)
                resize = F.interpolate(identity[None], shape[-1], mode="linear")[0].T
                return cls(name, position, patch, grid, resize[: grid * patch])
        return None

    def patch_tokens(self, tokens: Tensor) -> Tensor:
        """Drop the class and register tokens, which come first."""
        return tokens[..., -(self.grid**2) :, :]

    def patches(self, image: Tensor) -> Tensor:
        """An image at the data's resolution as the rows that the projection multiplies."""
        resize = self.resize.to(image)
        tiles = (resize @ image @ resize.T).view(-1, self.grid, self.patch, self.grid, self.patch)
        return tiles.permute(1, 3, 0, 2, 4).reshape(self.grid**2, -1)

    def patches_adjoint(self, rows: Tensor) -> Tensor:
        resize = self.resize.to(rows)
        return resize.T @ self._assemble(rows) @ resize

    def image(self, rows: Tensor) -> Tensor:
        """The image at the data's resolution whose patches are closest to `rows`."""
        inverse = torch.linalg.pinv(self.resize).to(rows)
        return inverse @ self._assemble(rows) @ inverse.T

    def _assemble(self, rows: Tensor) -> Tensor:
        tiles = rows.reshape(self.grid, self.grid, -1, self.patch, self.patch)
        return tiles.permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)
