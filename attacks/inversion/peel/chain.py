"""Recovering a ReLU net's feature maps one after another, from the last to the earliest.

A layer's input tells which units of the ReLU before it were active. That predicts the gradient
at the output of the layer before, from which that layer's input follows.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from flrsp.attacks.inversion.peel.backward import BackwardPass, Link
from flrsp.attacks.inversion.peel.factors import Factoring, Factors
from flrsp.attacks.target import Observed, Target
from flrsp.attacks.work import Work

# These were found by trial on test photographs.
MAX_LOAD = 0.45
"""A layer's input values for each shared entry of its gradient."""
MOST_POSITIONS = 2
"""For each output channel, in a link whose slopes are only predicted. With more, the gradient
mixes the positions too much to tell them apart."""
FIRST_STEPS, STEPS = 150, 40
FIRST_SHARE, SHARE = 0.1, 0.04
"""Of the work, at most: for each search from a rough guess, and for each further layer."""
ACTIVE = 0.002
"""A unit counts as active above this share of its channel's largest value, plus the noise."""


class Chain:
    def __init__(self, target: Target):
        self.target, self.backward = target, BackwardPass(target)
        self._shared = [
            link for link in self.backward.links if target.shares(f"{link.name}.weight")
        ]
        self.links: list[Link] = []
        """Last first, down to the first that has too many inputs to refit its slopes."""
        for link in reversed(self._shared):
            if link.layer.kernel_size == (1, 1):  # its patches do not overlap
                continue
            if self.links and link.feeds is not self.links[-1].reads:
                break
            if self._load(link) > MAX_LOAD:
                if link.output.shape[2:].numel() <= MOST_POSITIONS * link.layer.out_channels:
                    self.links.append(link)
                break
            self.links.append(link)

    def solve(self, work: Work) -> Tensor:
        """The input of the earliest link."""
        last, *others = self.links
        factoring = self._factoring(last)
        guess = self._first_guess(work).view(factoring.shape)
        inputs = self._learn(
            last, factoring.from_inputs(guess, work.progress(FIRST_STEPS, FIRST_SHARE))
        )
        for link in others:
            factoring, slopes = self._factoring(link), self._predict(link)
            if self._load(link) > MAX_LOAD:
                return factoring.inputs_for(slopes)
            inputs = self._learn(link, factoring.from_slopes(slopes, work.progress(STEPS, SHARE)))
        return inputs

    def _learn(self, link: Link, factors: Factors) -> Tensor:
        """Tell the backward pass what was found, and return the link's input."""
        inputs, slopes, unexplained = self._at_true_scale(link, factors)
        link.reads.active = inputs > (ACTIVE + unexplained**0.5) * inputs.amax((2, 3), True)
        link.feeds.slope = link.slope_at_relu(slopes)
        return inputs

    def _load(self, link: Link) -> float:
        mask = self.target.gradient(f"{link.name}.weight").mask
        return link.reads.after.numel() / mask.sum().item()

    def _with_shortcut(self, link: Link) -> list[Link]:
        """A 1 x 1 convolution beside the link reads what the middle of its kernel reads."""
        beside = (other for other in self._shared if other.reads is link.reads)
        same_grid = (other for other in beside if other.output.shape[2:] == link.output.shape[2:])
        return [link, *(other for other in same_grid if other.layer.kernel_size == (1, 1))]

    def _predict(self, link: Link) -> Tensor:
        return torch.cat([self.backward.predict(each) for each in self._with_shortcut(link)], 1)

    def _factoring(self, link: Link) -> Factoring:
        values, masks = [], []
        for each in self._with_shortcut(link):
            observed = self.target.gradient(f"{each.name}.weight")
            border = 4 * [(link.layer.kernel_size[0] - each.layer.kernel_size[0]) // 2]
            values.append(F.pad(observed.values, border))
            masks.append(F.pad(observed.mask, border))
        together = Observed(torch.cat(values), torch.cat(masks))
        return Factoring(link.layer, together, link.reads.after.shape)

    def _first_guess(self, work: Work) -> Tensor:
        """At the last link's input, which is too sparse to be found from noise. The link before
        has a denser one, and its slopes are large where the last link's input is active."""
        link = self.links[1]
        factoring = self._factoring(link)
        noise = torch.rand(factoring.shape, generator=torch.Generator().manual_seed(0))
        schedule = work.progress(FIRST_STEPS, FIRST_SHARE)
        slopes = factoring.from_inputs(noise.to(self.target.device), schedule).slopes
        return slopes[:, : link.layer.out_channels].abs()

    def _at_true_scale(self, link: Link, factors: Factors) -> Factors:
        """The gradient of the bias before a ReLU is the sum of the slopes there."""
        bias = self.backward.biases[link.name]
        if not self.target.shares(bias):
            return factors
        values, mask = self.target.gradient(bias)
        return factors.scaled_to(link.slope_at_relu(factors.slopes).sum((0, 2, 3)) * mask, values)
