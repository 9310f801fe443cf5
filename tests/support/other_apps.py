"""A Flower app that is not ours."""

import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from PIL import Image

from flrsp_app.api import FlrspMod
from tests.support.federations import LocalGrid, simulated_nodes
from tests.support.updates import photos, strided

DESCRIBED = {
    "model": "tests.support.updates:strided",
    "image-size": 16,
    "mean": "0,0,0",
    "std": "1,1,1",
    "batch-size": 1,
    "batchnorm": "frozen",
}


def client_app(mods=(), reply_with=lambda new, old: new, batch=1):
    """Client n takes one SGD step on `batch` photographs, and claims n + 1 examples."""
    app = ClientApp(mods=list(mods))

    @app.train()
    def train(message, context):
        number, model = context.node_config["partition-id"], strided().train(batch > 1)
        old = message.content["arrays"].to_torch_state_dict()
        model.load_state_dict(old)
        images = torch.tensor(photos(16)[number : number + batch]) / 255
        torch.nn.functional.cross_entropy(model(images), torch.full((batch,), number)).backward()
        torch.optim.SGD(model.parameters(), 0.1).step()
        metrics = MetricRecord(
            {"num-examples": number + 1, "loss": float(number), "trust": 0.9 - 0.8 * number}
        )
        arrays = ArrayRecord(reply_with(model.state_dict(), old))
        return Message(RecordDict({"weights": arrays, "scores": metrics}), reply_to=message)

    return app


def federate(strategy, app, tamper=None, rounds=1):
    torch.manual_seed(0)
    grid = LocalGrid(simulated_nodes(2), tamper, app)
    return strategy.start(grid, ArrayRecord(strided().state_dict()), num_rounds=rounds)


def mod(*arguments, **options):
    return FlrspMod(*arguments, min_images=1, **options)


def write_photos(folder, images):
    folder.mkdir()
    for number, image in enumerate(images):
        Image.fromarray(image.transpose(1, 2, 0)).save(folder / f"{number}.png")
    return str(folder)
