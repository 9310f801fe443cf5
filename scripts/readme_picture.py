"""Make docs/leak.png: what the attacks rebuild from masked updates of one 224 px photograph.

.venv/bin/python -m scripts.readme_picture
"""

import torch
from matplotlib.figure import Figure

from flrsp.attacks.inversion.april.exact import April
from flrsp.attacks.target import Target
from flrsp.attacks.work import Work
from flrsp.config.settings import Settings
from flrsp.experiments.audit.example import at_side, one_image_update, sealed_copy
from flrsp.experiments.audit.scoring import ssim
from flrsp.experiments.run.preparation import prepare

JOB = {"model": "vit_small_patch16_224", "pretrained": True, "algorithm": "fedsgd"}
WORK = 40

if __name__ == "__main__":
    sent, cpu = at_side(prepare(Settings.parse(JOB)).first_broadcast(), 224), torch.device("cpu")
    masked, truth = one_image_update(sent, 0.5, cpu)
    original = truth.originals[0]
    tiles = [(original, "the photograph")]
    for capture, attack, title in (
        (masked, April(False), "masked: the paper's attacker"),
        (masked, April(True), "masked: our audit"),
        (sealed_copy(masked), April(True), "sealed: our audit"),
    ):
        image = attack.reconstruct(Target(capture, cpu), Work(WORK))[0].numpy()
        tiles.append((image, f"{title}\nSSIM {ssim(image, original):.2f}"))
    figure = Figure(figsize=(9.4, 2.75), layout="constrained")
    for axes, (image, title) in zip(figure.subplots(1, len(tiles)), tiles, strict=True):
        axes.imshow(image.transpose(1, 2, 0))
        axes.set_title(title, fontsize=10)
        axes.set_axis_off()
    figure.savefig("docs/leak.png", dpi=100, bbox_inches="tight")
