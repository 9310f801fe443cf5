"""APRIL's closed form as published (Lu et al., CVPR 2022).

If tokens Z enter attention through the weight W and by no other path, their gradient D, which
is that of the position embedding, satisfies Dᵀ Z = Wᵀ ∇W. A stock ViT normalises Z first and adds
it back afterwards, so there this fails with or without a defence: it needs `first-block=bare`.
"""

from typing import ClassVar

import torch
from torch import Tensor

from flrsp.attacks.base import CLOSED_FORM, Cost, InversionAttack
from flrsp.attacks.inversion.april.embedding import Embedding
from flrsp.attacks.target import Target
from flrsp.attacks.tools.linear_algebra import conjugate_gradient
from flrsp.attacks.work import Work
from flrsp.model.pixels import denormalise


class PublishedApril(InversionAttack):
    name: ClassVar[str] = "april-published"
    mask_aware = False

    def applies(self, target: Target) -> bool:
        embedding = Embedding.find(target)
        if not embedding or len(target.layers) < 2:
            return False
        name, (_, shape) = list(target.layers.items())[1]
        takes_tokens = tuple(shape) == target.layout.trained[embedding.position]
        return takes_tokens and target.shares(f"{name}.weight")

    def cost(self, target: Target) -> Cost:
        return CLOSED_FORM

    def reconstruct(self, target: Target, work: Work) -> Tensor:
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
