"""Fitting pictures to the gradients of the layers before a cut.

Those depend only on the pictures and on the gradient at the cut. With that as a second unknown,
no label is needed, and the deep layers, whose gradients change wildly with a picture, never run.
It uses the model's own backward pass, so any layer counts: narrow, grouped or depthwise.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from flrsp.attacks.inversion.front.cut import Cut
from flrsp.attacks.inversion.front.whitening import Whitening
from flrsp.attacks.target import Target
from flrsp.attacks.tools.descent import Descent, annealed
from flrsp.attacks.tools.hooks import client_batchnorm, output_of
from flrsp.attacks.tools.passes import trainable
from flrsp.attacks.tools.priors import total_variation

SETTLING = 0.03
"""The share of the steps in which only the slopes move, since they start at zero."""


class FrontFit:
    def __init__(self, target: Target, cut: Cut):
        self.target, self.cut = target, cut
        self.parts = {name: Whitening(target.gradient(name)) for name in cut.tensors}
        self.weights = {name: part.shared for name, part in self.parts.items()}

    def gradients(self, images: Tensor, slopes: Tensor) -> tuple[Tensor, ...]:
        """Of the tensors in `parts`, if `slopes` is the gradient at the cut."""
        target = self.target
        with (
            sdpa_kernel(SDPBackend.MATH),  # fused attention has no second derivative
            client_batchnorm(target),
            trainable(target, list(self.parts)) as tensors,
        ):
            output = output_of(target, self.cut.block, images)
            return torch.autograd.grad(output, tensors, slopes, create_graph=True)

    def descend(
        self,
        descent: Descent,
        steps: Tensor,
        smoothness: Callable[[float], float],
        schedule: Iterator[float],
    ) -> float:
        """Move the descent's pictures, and return the loss. `steps` has the length of a step for
        each of the slopes, and `smoothness` gives the prior's weight along the schedule."""
        shape = (len(descent.images), *self.cut.shape)
        slopes = torch.zeros(shape, device=self.target.device, requires_grad=True)
        optimizer = torch.optim.Adam([slopes], betas=(0.9, 0.99))
        weights = torch.tensor(list(self.weights.values()), device=self.target.device)
        for done in schedule:
            guess = descent.images.detach().requires_grad_()
            pairs = zip(self.parts.values(), self.gradients(guess, steps * slopes), strict=True)
            losses = torch.stack([part.unexplained(gradient) for part, gradient in pairs])
            loss = losses.log() @ weights / weights.sum()
            prior = smoothness(done) * total_variation(guess, 2).mean()
            downhill, slopes.grad = torch.autograd.grad(loss + prior, [guess, slopes])
            optimizer.param_groups[0]["lr"] = annealed(done)
            optimizer.step()
            if done > SETTLING:
                descent.step(downhill, done)
        return loss.item()
