"""APRIL's closed form as published (Lu et al., CVPR 2022).

If tokens Z enter attention through the weight W and by no other path, their gradient D, which
is that of the position embedding, satisfies Dᵀ Z = Wᵀ ∇W. A stock ViT normalises Z first and adds
it back afterwards, so there this fails with or without a defence: it needs `first-block=bare`.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from flrsp.attacks.embedding import Embedding
from flrsp.attacks.gaussian import conjugate_gradient
from flrsp.attacks.target import Target
from flrsp.model.pixels import denormalise


@dataclass(frozen=True)
class PublishedApril:
    name: ClassVar[str] = "april-published"
    mask_aware: ClassVar[bool] = False

    def effort(self, target: Target) -> float:
        embedding = Embedding.find(target)
        if not embedding or len(target.layers) < 2:
            return 0.0
        name, (_, shape) = list(target.layers.items())[1]
        takes_tokens = tuple(shape) == target.layout.trained[embedding.position]
        return 0.1 if takes_tokens and target.shares(f"{name}.weight") else 0.0

    def reconstruct(self, target: Target, seconds: float) -> Tensor:
        embedding = Embedding.find(target)
        assert embedding is not None
        weights = {name: tensor.double() for name, tensor in target.model.state_dict().items()}
        attention = f"{list(target.layers)[1]}.weight"
        product = weights[attention].T @ target.gradient(attention).values.double()
        gradient = target.gradient(embedding.position).values[0].double()
        tokens = torch.linalg.pinv(gradient.T) @ product - weights[embedding.position][0]
        embedded = embedding.patch_tokens(tokens) - weights.get(f"{embedding.projection}.bias", 0)
        projection = weights[f"{embedding.projection}.weight"].flatten(1)
        # Patches can be wider than tokens, so solve for the fewer pixels of the data itself.
        gram, start = projection.T @ projection, projection.new_zeros(target.shape)
        image = conjugate_gradient(
            lambda pixels: embedding.patches_adjoint(embedding.patches(pixels) @ gram),
            embedding.patches_adjoint(embedded @ projection),
            start,
            steps=40,
        )
        return denormalise(image.float()[None], target.network.spec)
