"""A one-image update on a captured round's weights, made from a public photograph."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps

from flrsp.attacks.target import rebuild
from flrsp.captures.capture import Broadcast, Capture
from flrsp.captures.truth import Truth
from flrsp.clients.training.batches import Batch
from flrsp.clients.training.trainer import Trainer
from flrsp.config.training import Training
from flrsp.data.samples import photograph
from flrsp.defences.chain import Chain
from flrsp.model.layout import Layout
from flrsp.model.network import Network
from flrsp.sealing.fixed_point import WORD_BITS
from flrsp.sealing.seal import add_pad
from flrsp.seeds import stream
from flrsp.storage.tensor_files import digest

STRANGERS = ("chelsea", "coffee", "rocket", "camera", "motorcycle_left", "ihc", "coins", "moon")
PORTRAIT = (90, 0, 350, 260)
"""The face in the astronaut's photograph."""
STEP_LENGTH = 0.01
"""Of a local step: enough to move weights off zero, too little to change the features."""


def at_side(sent: Broadcast, side: int) -> Broadcast:
    """The same round, for clients whose images have this resolution."""
    return replace(sent, recipe=sent.recipe.model_copy(update={"side": side}))


def one_image_update(
    sent: Broadcast, mask_rate: float, device: torch.device
) -> tuple[Capture, Truth]:
    """The gradient of every tensor, with no defence but a mask at `mask_rate`.

    Where clients take local steps, it is the sum over two short ones.
    """
    model = rebuild(sent, device).model
    network = Network(model, sent.model, Layout.of(model, batchnorm="frozen"), device)
    side, mode = sent.recipe.side, "RGB" if sent.recipe.channels == 3 else "L"

    def pixels(image: Image.Image) -> np.ndarray:
        square = ImageOps.fit(image.convert(mode), (side, side))
        return np.atleast_3d(np.array(square)).transpose(2, 0, 1)

    portrait = photograph("astronaut").crop(PORTRAIT)
    truth = Truth(
        np.stack([pixels(portrait)]), np.stack([pixels(photograph(n)) for n in STRANGERS])
    )
    image = torch.from_numpy(truth.originals).to(device)
    with torch.no_grad():  # a label that the model gets right can leave no gradient at all
        model.eval()
        label = network.logits(image).argmin(1)
    training = Training.parse({"algorithm": "fedsgd", "mask-rate": mask_rate})
    trainer = Trainer(network, training)
    weights = network.weights.cpu().numpy().copy()
    gradient = trainer.run([Batch(image, label)], 1)[0].clone()
    if sent.recipe.kind == "change":  # local steps wake the branches that start at zero
        network.weights[: len(gradient)] -= STEP_LENGTH * F.normalize(gradient, dim=0)
        gradient += trainer.run([Batch(image, label)], 1)[0]
    recipe = sent.recipe.model_copy(update={"kind": "gradient", "batch_size": 1})
    undefended = replace(sent, recipe=recipe, layout=network.layout, weights=weights)
    update = Chain(training).apply(gradient, network.layout, 1, lambda _: stream(0, "control"))
    return Capture(undefended, "control", update), truth


def sealed_copy(capture: Capture) -> Capture:
    """The update under a site's kind of pad, for an attacker who reads the words as the numbers
    that they hide and, unlike a real server, has the weights.

    The key follows from the update, so that the audit repeats. The photograph is public anyway.
    """
    values = capture.update.values
    scale = 2**WORD_BITS / max(float(np.abs(values).max(initial=0)), 1e-20)
    words = np.rint(values * scale).astype(np.int32)
    add_pad(words.view(np.uint32), bytes.fromhex(digest(values)))
    update = replace(capture.update, values=(words / scale).astype(np.float32))
    return replace(capture, update=update)
