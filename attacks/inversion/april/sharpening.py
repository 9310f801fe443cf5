"""Sharpening APRIL's picture with the gradients of the transformer's first block.

APRIL's two tensors leave a large picture open. The block has six times as many equations.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from flrsp.attacks.inversion.april.embedding import Embedding
from flrsp.attacks.inversion.front.cut import cuts
from flrsp.attacks.inversion.front.fit import FrontFit
from flrsp.attacks.inversion.front.whitening import Whitening
from flrsp.attacks.target import Observed, Target
from flrsp.attacks.tools.descent import Descent
from flrsp.attacks.tools.priors import Smoothing

# These were found by trial on test photographs.
FEWEST_STEPS = 100
"""With less, the picture is shaken up and does not settle again."""
PICTURE_LR, SLOPES_LR = 0.025, 0.04
SMOOTHNESS = 1.5
POSITION_WEIGHT = 10
"""For each entry of the position gradient, which alone ties a token to its place."""


def sharpened(
    target: Target, embedding: Embedding, image: Tensor, schedule: Iterator[float]
) -> Tensor:
    cut = next((cut for cut in cuts(target) if len(cut.tensors) > 1), None)
    if cut is None:  # the blocks are frozen
        return image
    tokens = Observed(*(tensor[0] for tensor in target.gradient(embedding.position)))
    fit = FrontFit(target, cut)
    fit.parts[embedding.position] = positions = Whitening(tokens, both_sides=False)
    fit.weights[embedding.position] = POSITION_WEIGHT * positions.shared
    smooth = Smoothing(image, decay=0.4, knee=3, grey=0.7)
    descent = Descent(image.clone(), smooth, PICTURE_LR, tiles=embedding.grid)
    steps = SLOPES_LR * _token_sizes(tokens, cut.shape[0])
    fit.descend(descent, steps, lambda _: SMOOTHNESS, schedule)
    return descent.images if descent.steps >= FEWEST_STEPS else image


def _token_sizes(tokens: Observed, count: int) -> Tensor:
    """Gradients differ a hundredfold between tokens, and much as they do at the block's input.
    A class or register token with no position gets the largest."""
    largest = tokens.values.abs().max()
    power = (tokens.values / largest).square().sum(1) / tokens.mask.sum(1).clamp(min=1)
    return largest * torch.cat([power.max().expand(count - len(power)), power]).sqrt()[:, None]
