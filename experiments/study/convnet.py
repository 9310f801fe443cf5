"""The kind of net that gradient matching was published for, as a model for the presets."""

from itertools import pairwise

from torch import nn

WIDTHS = (3, 32, 64, 64, 128, 128, 128, 128, 128)
POOLED_AFTER = (5, 7)
POSITIONS = 9
"""What the two poolings leave of a 32 px image."""


def convnet(num_classes: int = 10) -> nn.Module:
    """Eight untrained 3 x 3 convolutions and two poolings, after Geiping et al. (2020)."""
    layers = list[nn.Module]()
    for depth, (inputs, outputs) in enumerate(pairwise(WIDTHS)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]
        layers += [nn.MaxPool2d(3)] if depth in POOLED_AFTER else []
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(POSITIONS * WIDTHS[-1], num_classes))
