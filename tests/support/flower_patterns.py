"""Apps in the two patterns that Flower's PyTorch examples teach, tapped for an audit."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from flrsp_app.api import Tap
from tests.support.federations import LocalGrid, simulated_nodes


class LeNet(nn.Module):
    """Two convolutions without padding and a call of `view`, as in PyTorch's tutorial."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 6, 5), nn.Conv2d(6, 16, 5)
        self.wide, self.narrow, self.head = (
            nn.Linear(400, 120),
            nn.Linear(120, 84),
            nn.Linear(84, 10),
        )

    def forward(self, x):
        for convolution in (self.first, self.second):
            x = F.max_pool2d(convolution(x).relu(), 2)
        return self.head(self.narrow(self.wide(x.view(-1, 400)).relu()).relu())


def grey_net():
    """For 28 px pictures of one channel."""
    layers = []
    for inputs, outputs in ((1, 16), (16, 32)):
        layers += [nn.Conv2d(inputs, outputs, 5), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(512, 128), nn.ReLU(), nn.Linear(128, 10))


class OwnLoop(FedAvg):
    """A strategy that replaces `start`, and passes its own settings to the clients."""

    def start(self, grid, initial_arrays, num_rounds, train_config):
        arrays = initial_arrays
        for number in range(1, num_rounds + 1):
            replies = grid.send_and_receive(
                self.configure_train(number, arrays, train_config, grid)
            )
            arrays, _ = self.aggregate_train(number, replies)
        return arrays


@dataclass(frozen=True)
class Pattern:
    model: str
    side: int
    channels: int
    strategy: type
    augments: bool

    def client_app(self, folder, mods):
        app = ClientApp(mods=list(mods))
        steps = [v2.ToImage(), v2.Grayscale() if self.channels == 1 else v2.Identity()]
        if self.augments:
            steps += [v2.RandomCrop(self.side, 4), v2.RandomHorizontalFlip()]
        steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5], [0.5])]

        @app.train()
        def train(message, context):
            model = globals()[self.model]()
            model.load_state_dict(message.content["arrays"].to_torch_state_dict())
            images = ImageFolder(folder, v2.Compose(steps), allow_empty=True)
            optimizer = torch.optim.SGD(model.parameters(), message.content["config"]["lr"], 0.9)
            for inputs, labels in DataLoader(images, 32, shuffle=True):
                optimizer.zero_grad()
                F.cross_entropy(model(inputs), labels).backward()
                optimizer.step()
            metrics = MetricRecord({"num-examples": len(images)})
            content = {"arrays": ArrayRecord(model.state_dict()), "metrics": metrics}
            return Message(RecordDict(content), reply_to=message)

        return app

    def capture(self, folder, dataset, members, strangers, mods=(), wrap=lambda inner: inner):
        """Train one client on `members` for a round, and return what an auditor would type."""
        for name, indices in (("originals", members), ("strangers", strangers)):
            self._write(folder / name, dataset, indices)
        torch.manual_seed(int(members[0]))
        alone = self.strategy(min_train_nodes=1, min_available_nodes=1, fraction_evaluate=0)
        Tap(wrap(alone), folder / "captures", [1]).start(
            LocalGrid(simulated_nodes(1), app=self.client_app(folder / "originals", mods)),
            ArrayRecord(globals()[self.model]().state_dict()),
            num_rounds=1,
            train_config=ConfigRecord({"lr": 0.1}),
        )
        return {
            "model": f"{__name__}:{self.model}",
            "image-size": self.side,
            "mean": [0.5] * self.channels,
            "std": [0.5] * self.channels,
            "batch-size": 32,
            "lr": 0.1,
            "originals": str(folder / "originals"),
            "strangers": str(folder / "strangers"),
        }

    def _write(self, folder, dataset, indices):
        for label in range(len(dataset.classes)):
            (folder / str(label)).mkdir(parents=True)
        for index in indices:
            image = Image.fromarray(np.moveaxis(dataset.images[index], 0, 2))
            image.resize((self.side,) * 2).save(folder / f"{dataset.labels[index]}/{index}.png")


QUICKSTART = Pattern("LeNet", 32, 3, FedAvg, augments=False)
ADVANCED = Pattern("grey_net", 28, 1, OwnLoop, augments=True)
