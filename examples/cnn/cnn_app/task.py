"""The model and its training. Nothing here knows of FLRSP."""

import torch
from torch import nn
from torch.utils.data import DataLoader, Subset
from torchvision.datasets import ImageFolder
from torchvision.transforms import Compose, Normalize, ToTensor


class Net(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(
            nn.Conv2d(3, 32, 5, stride=2, padding=2),
            nn.ReLU(),
            nn.Conv2d(32, 64, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(64, 128, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(128 * 4 * 4, 10),
        )


def train(model: nn.Module, folder: str, client: int, clients: int) -> tuple[float, int]:
    """One epoch on this client's share of the images. Returns the mean loss and their number."""
    images = ImageFolder(f"{folder}/train", Compose([ToTensor(), Normalize([0.5] * 3, [0.5] * 3)]))
    own = Subset(images, range(client, len(images), clients))
    optimizer, total = torch.optim.SGD(model.parameters(), lr=0.1), 0.0
    for inputs, labels in DataLoader(own, batch_size=8, shuffle=True):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        total += loss.item() * len(labels)
    return total / len(own), len(own)
