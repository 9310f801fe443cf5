"""The span attack's shortcut for a transformer whose update withholds nothing.

The first attention layer sees fewer tokens than it has dimensions, so its weight gradient has a
null space to which every token is orthogonal. Tokens are almost linear in the image and carry
their positions, so this pins the image down even if the position embedding is never shared.
"""

import torch
from torch import Tensor, nn

from flrsp.attacks.target import Target
from flrsp.attacks.tools.hooks import layer_inputs

STEPS = 400


def null_space_guess(target: Target) -> Tensor | None:
    """One image of shape (1, *target.shape), or None where the shortcut does not apply."""
    if target.is_masked or len(target.layers) < 3:
        return None
    name, (layer, shape) = list(target.layers.items())[1]
    if not isinstance(layer, nn.Linear) or not target.shares(f"{name}.weight"):
        return None
    tokens = shape.numel() // layer.in_features
    if tokens >= min(layer.weight.shape):
        return None
    rows = target.gradient(f"{name}.weight").values.double()
    directions = torch.linalg.svd(rows, full_matrices=len(rows) < rows.shape[1]).Vh
    null_space = directions[tokens:].T.float()
    image = torch.full((1, 1, *target.shape), 0.5, device=target.device, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [image], max_iter=STEPS, history_size=20, line_search_fn="strong_wolfe"
    )

    def stray() -> Tensor:
        optimizer.zero_grad()
        loss = (layer_inputs(target, [layer], image)[0] @ null_space).square().sum()
        loss.backward()
        return loss

    optimizer.step(stray)
    return image.detach()[0].nan_to_num(0.5).clamp(0, 1)
