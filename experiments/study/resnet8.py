"""A ResNet that learns in seconds on one core, as a model for the presets."""

from itertools import pairwise

from timm.models.resnet import BasicBlock, downsample_conv
from torch import nn

WIDTHS = (16, 32, 64)


def resnet8(num_classes: int = 10) -> nn.Module:
    """A stem and two of ResNet34's blocks, each of which halves the picture: eight layers."""
    stem = [nn.Conv2d(3, WIDTHS[0], 3, 2, 1, bias=False), nn.BatchNorm2d(WIDTHS[0]), nn.ReLU()]
    blocks = [
        BasicBlock(inputs, outputs, 2, downsample_conv(inputs, outputs, 1, 2))
        for inputs, outputs in pairwise(WIDTHS)
    ]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(WIDTHS[-1], num_classes)]
    return nn.Sequential(*stem, *blocks, *head)
