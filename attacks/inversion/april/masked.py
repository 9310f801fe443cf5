"""Solving G = Dᵀ X for the image when entries of both G and D are withheld.

The withheld entries of D are Gaussian unknowns, the whole image has a smoothness prior, and
expectation-maximisation alternates between the two. Each row of G is a sum of patches, so it is
first fitted in the few components in which smooth patches vary.
"""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from flrsp.attacks.inversion.april.embedding import Embedding
from flrsp.attacks.target import Observed, Target
from flrsp.attacks.tools.linear_algebra import conjugate_gradient, posterior, principal_components
from flrsp.attacks.tools.priors import Smoothing
from flrsp.rounding import ceil_div

PATCH_DRAWS = 4700
"""Six for each value of a 16 px patch, which is enough to estimate their covariance."""
# These were found by trial on test images.
CG_STEPS = 60
MOMENTUM = 0.8
SETTLING = 0.08
"""The share of the steps before the momentum starts, since the first ones jump."""
FIRST_NOISE = 0.3
"""The share of G's power that is taken for noise before anything has been fitted."""


class MaskedSolver:
    def __init__(self, target: Target, embedding: Embedding, components: int, probes: int):
        self.target, self.embedding = target, embedding
        self.generator = torch.Generator().manual_seed(0)  # the same draws on any device
        self.white = torch.zeros(target.shape, device=target.device)
        self.smooth = Smoothing(self.white, decay=0.75, knee=1.7, grey=0.88)
        tokens, kept = (embedding.patch_tokens(t[0]) for t in target.gradient(embedding.position))
        weight, shared = (t.flatten(1) for t in target.gradient(f"{embedding.projection}.weight"))
        scale = tokens.abs().max()
        self.expected, self.variance = self._token_prior(Observed(tokens / scale, kept), probes)
        self.basis, self.rows = self._fit_rows(Observed(weight / scale, shared), components)

    def solve(self, schedule: Iterator[float]) -> Tensor:
        """The normalised image."""
        rows = self.rows
        filled, spread = self.expected, torch.diag(self.variance.sum(1))
        power = rows.square().mean(0) + 1e-20
        noise = FIRST_NOISE * power
        for done in schedule:
            before = self.white
            self._update_image(filled, spread, noise)
            momentum = MOMENTUM if done > SETTLING else 0
            ahead = self.white + momentum * (self.white - before)
            coded = self._patches(ahead) @ self.basis
            filled, spread = self._update_tokens(coded, noise)
            missed = (rows - filled.T @ coded).square().sum(0) + (spread @ coded * coded).sum(0)
            noise = (missed / len(rows)).maximum(1e-5 * power)  # what float32 can resolve
        return self.smooth(self.white)

    def _noise(self) -> Tensor:
        return torch.randn(self.white.shape, generator=self.generator).to(self.white)

    def _patches(self, white: Tensor) -> Tensor:
        return self.embedding.patches(self.smooth(white))

    def _fit_rows(self, weight: Observed, components: int) -> tuple[Tensor, Tensor]:
        """The prior's leading patch components, and each row of G in them."""
        images = ceil_div(PATCH_DRAWS, self.embedding.grid**2)
        draws = torch.cat([self._patches(self._noise()) for _ in range(images)]).double()
        power, basis = principal_components(draws)
        components = min(components, int((power > 1e-9 * power[0]).sum()))
        factors = basis[:, : 2 * components] * power[: 2 * components].sqrt()
        rest = power[2 * components :].sum() / len(power) + 1e-7 * power.mean()
        latent = posterior(weight.values.double(), weight.mask.double(), factors, rest)[0]
        return basis[:, :components].float(), (latent @ factors.T @ basis[:, :components]).float()

    def _token_prior(self, tokens: Observed, probes: int) -> tuple[Tensor, Tensor]:
        """The mean and variance of every entry of D, given the entries that were shared.

        The model ties D's channels together in much the same way for any image, so the tie is
        learned from gradients of synthetic images.
        """
        mean_square = tokens.values.square().sum(1) / tokens.mask.sum(1).clamp(min=1)
        size = mean_square.sqrt()[:, None] + 1e-12
        if tokens.mask.all():
            return tokens.values, size.square() * (1 - tokens.mask)
        samples = F.normalize(self._probe(probes).flatten(0, 1), dim=1, eps=1e-30)
        samples *= samples.shape[1] ** 0.5
        power, basis = principal_components(samples)
        factors = (basis * power.sqrt())[:, : len(power) // 3]
        rest = 1.1 * samples.square().mean(0) - factors.square().sum(1) + 1e-3
        latent, root = posterior(tokens.values / size, tokens.mask, factors, rest[:, None])
        unsure = torch.linalg.solve_triangular(root, factors.T, upper=False).square().sum(1) + rest
        withheld = 1 - tokens.mask
        return tokens.values + withheld * size * (latent @ factors.T), withheld * size**2 * unsure

    def _probe(self, count: int) -> Tensor:
        """D for `count` smooth random images with random labels."""
        target, seen = self.target, list[Tensor]()
        images = torch.stack([0.5 + 0.25 * self.smooth(self._noise()) for _ in range(count)])
        layer = target.layers[self.embedding.projection][0]
        with layer.register_forward_hook(lambda _, __, out: seen.append(out.requires_grad_())):
            logits = target.network.logits(images.clamp(0, 1))
        labels = torch.arange(count, device=target.device) % logits.shape[1]
        return torch.autograd.grad(F.cross_entropy(logits, labels), seen)[0].flatten(2).mT

    def _update_image(self, filled: Tensor, spread: Tensor, noise: Tensor) -> None:
        moment, decode = filled @ filled.T + spread, (self.basis / noise).T

        def back(coded: Tensor) -> Tensor:
            return self.smooth(self.embedding.patches_adjoint(coded @ decode))

        def normal(white: Tensor) -> Tensor:
            return back(moment @ (self._patches(white) @ self.basis)) + white

        self.white = conjugate_gradient(normal, back(filled @ self.rows), self.white, CG_STEPS)

    def _update_tokens(self, coded: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """D's posterior mean, and its covariance between tokens summed over the channels."""
        whitened = coded / noise.sqrt()
        missed = (self.rows - self.expected.T @ coded) / noise.sqrt()
        filled, spread = self.expected.clone(), torch.diag(self.variance.sum(1))
        for start in range(0, len(missed), 32):
            channels = slice(start, start + 32)
            reach = whitened.T * self.variance.T[channels, None]
            covariance = reach @ whitened
            covariance.diagonal(dim1=1, dim2=2).add_(1)
            root = torch.linalg.cholesky_ex(covariance)[0]
            gain = torch.linalg.solve_triangular(root, reach, upper=False)
            news = torch.linalg.solve_triangular(root, missed[channels, :, None], upper=False)
            filled[:, channels] += (gain * news).sum(1).T
            spread -= gain.flatten(0, 1).T @ gain.flatten(0, 1)
        return filled, spread
