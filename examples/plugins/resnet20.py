"""ResNet-20 for 32 px images (He et al., CVPR 2016), as a plug-in model.

flrsp run model=examples/plugins/resnet20.py:resnet20 model-args=width=16 --out runs/resnet20
"""

from torch import Tensor, nn


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int):
        super().__init__()
        self.branch = nn.Sequential(
            convolution(inputs, outputs, 3, stride), nn.ReLU(), convolution(outputs, outputs, 3, 1)
        )
        self.shortcut = nn.Identity() if stride == 1 else convolution(inputs, outputs, 1, stride)

    def forward(self, features: Tensor) -> Tensor:
        return (self.branch(features) + self.shortcut(features)).relu()


def convolution(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


def resnet20(num_classes: int = 10, width: int = 16) -> nn.Module:
    layers, inputs = [convolution(3, width, 3, 1), nn.ReLU()], width
    for outputs, first_stride in ((width, 1), (2 * width, 2), (4 * width, 2)):
        for stride in (first_stride, 1, 1):
            layers.append(Block(inputs, outputs, stride))
            inputs = outputs
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, num_classes)]
    return nn.Sequential(*layers, *head)
