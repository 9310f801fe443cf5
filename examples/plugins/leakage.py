"""A plug-in attack: Deep Leakage from Gradients (Zhu et al., NeurIPS 2019), for one image.

flrsp audit runs/a --attack examples/plugins/leakage.py:DeepLeakage --out runs/a/audit
"""

import torch
import torch.nn.functional as F
from torch.func import functional_call, grad
from torch.nn.attention import SDPBackend, sdpa_kernel

from flrsp_app.api import InversionAttack, Target, Work


class DeepLeakage(InversionAttack):
    name = "deep-leakage"
    steps = 600

    def applies(self, target: Target) -> bool:
        return target.recipe.kind == "gradient" and target.images == 1

    def reconstruct(self, target: Target, work: Work) -> torch.Tensor:
        seen = {name: target.gradient(name) for name in target.layout.trained}
        weights = {name: target.model.get_parameter(name) for name in seen}
        head = seen[f"{list(target.layers)[-1]}.weight"].values
        label = head.sum(1).argmin()[None]  # only the true class's row points downhill
        image = torch.full((1, *target.shape), 0.5, device=target.device, requires_grad=True)

        def loss(weights: dict[str, torch.Tensor]) -> torch.Tensor:
            logits = functional_call(target.model, weights, target.model_input(image))
            return F.cross_entropy(logits, label)

        optimizer = torch.optim.Adam([image], eps=1e-16)
        for done in work.progress(self.steps):
            with sdpa_kernel(SDPBackend.MATH):  # fused attention has no second derivative
                ours = grad(loss)(weights)
            misses = [(ours[name] - values) * mask for name, (values, mask) in seen.items()]
            (image.grad,) = torch.autograd.grad(sum(miss.square().sum() for miss in misses), image)
            optimizer.param_groups[0]["lr"] = 0.1 * (1 - done)
            optimizer.step()
            image.data.clamp_(0, 1)
        return image.detach()
