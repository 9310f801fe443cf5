"""Make docs/leak.png: one masked update from one photograph, and what the attacks rebuild.

.venv/bin/python -m scripts.readme_picture
"""

import torch
from matplotlib.figure import Figure

from flrsp.attacks.inversion.april.exact import April
from flrsp.attacks.target import Target
from flrsp.attacks.work import Work
from flrsp.config.settings import Settings
from flrsp.experiments.audit.example import one_image_update
from flrsp.experiments.audit.scoring import ssim
from flrsp.experiments.run.preparation import prepare

JOB = {"model": "vit_small_patch16_224", "pretrained": True, "algorithm": "fedsgd"}

if __name__ == "__main__":
    sent, cpu = (
        prepare(Settings.parse(JOB)).first_broadcast(),
        torch.device("cpu"),
    )
    tiles = []
    for rate in (0.5, 0.8):
        capture, truth = one_image_update(sent, rate, cpu)
        original = truth.originals[0]
        for attack, who in (
            (April(False), "the paper's attacker"),
            (April(True), "using the mask"),
        ):
            image = attack.reconstruct(Target(capture, cpu), Work(30))[0].numpy()
            tiles.append((image, f"{rate:.0%} withheld\n{who}\nSSIM {ssim(image, original):.2f}"))
    figure = Figure(figsize=(9, 2.5), layout="constrained")
    for axes, (image, title) in zip(
        figure.subplots(1, 5), [(original, "original"), *tiles], strict=True
    ):
        axes.imshow(image.transpose(1, 2, 0))
        axes.set_title(title, fontsize=10)
        axes.set_axis_off()
    figure.savefig("docs/leak.png", dpi=100, bbox_inches="tight")
