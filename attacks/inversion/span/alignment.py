"""Moving a reconstruction into place.

A convolution's gradient says which patches occur, not where. Only the padding at the borders
tells that, so on larger images a start often finds the right picture in the wrong place.
"""

from itertools import product

import torch
from torch import Tensor

from flrsp.attacks.inversion.span.row_fit import RowFit
from flrsp.attacks.target import Target
from flrsp.attacks.tools.hooks import layer_inputs
from flrsp.rounding import ceil_div

STRIDE = 8
"""Smaller shifts change the patches of strided layers, so the descent does not make them."""
MOST_SHIFTS = 8
"""Along each axis."""


@torch.no_grad()
def likeliest_shift(target: Target, name: str, image: Tensor, mask_aware: bool) -> Tensor:
    """The image rolled by the shift, other than none, that best explains one layer's gradient."""
    side, layer = image.shape[-1], target.layers[name][0]
    stride = STRIDE * ceil_div(side, MOST_SHIFTS * STRIDE)
    fit = RowFit(target.gradient(f"{name}.weight", mask_aware), iterations=6, ridge=0)

    def unexplained(shift: tuple[int, ...]) -> float:
        return fit(layer_inputs(target, [layer], image.roll(shift, (-2, -1))[None])[0]).item()

    furthest_back = -stride * (side // stride // 2)
    shifts = list(product(range(furthest_back, side // 2, stride), repeat=2))
    shifts.remove((0, 0))
    return image.roll(min(shifts, key=unexplained), (-2, -1))
