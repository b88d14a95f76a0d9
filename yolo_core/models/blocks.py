"""The torch modules behind `layers`. All map (batch, channels, height, width) to the same form.

Darknet's files have no names, so its blocks create their convolutions in the order they are stored.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from yolo_core.models.layers import Activation

_ACTIVATIONS: dict[Activation, Callable[[], nn.Module]] = {
    "silu": nn.SiLU,
    "leaky": partial(nn.LeakyReLU, 0.1, inplace=True),
    "mish": nn.Mish,
}


@dataclass(frozen=True)
class Style:
    """What follows each convolution in a block."""

    activation: Activation
    norm_epsilon: float

    def make_norm(self, channels: int) -> nn.BatchNorm2d:
        return nn.BatchNorm2d(channels, eps=self.norm_epsilon, momentum=0.03)

    def make_activation(self) -> nn.Module:
        return _ACTIVATIONS[self.activation]()


class ConvUnit(nn.Module):
    """Convolution, batch norm, activation."""

    def __init__(self, inputs: int, outputs: int, style: Style, kernel: int = 1, stride: int = 1):
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2, bias=False)
        self.norm: nn.Module = style.make_norm(outputs)
        self.activation = style.make_activation()

    def forward(self, features: Tensor) -> Tensor:
        activated: Tensor = self.activation(self.norm(self.conv(features)))
        return activated


class Focus(ConvUnit):
    def __init__(self, inputs: int, outputs: int, style: Style):
        super().__init__(4 * inputs, outputs, style, kernel=3)

    def forward(self, features: Tensor) -> Tensor:
        offsets = ((0, 0), (1, 0), (0, 1), (1, 1))
        slices = [features[:, :, row::2, column::2] for row, column in offsets]
        return super().forward(torch.cat(slices, 1))


class Bottleneck(nn.Module):
    """With `residual`, the papers' Res Unit."""

    def __init__(self, channels: int, hidden: int, style: Style, residual: bool):
        super().__init__()
        self.reduce = ConvUnit(channels, hidden, style)
        self.expand = ConvUnit(hidden, channels, style, kernel=3)
        self.residual = residual

    def forward(self, features: Tensor) -> Tensor:
        change: Tensor = self.expand(self.reduce(features))
        return features + change if self.residual else change


def _bottlenecks(repeats: int, channels: int, hidden: int, style: Style, residual: bool) -> nn.Sequential:
    return nn.Sequential(*(Bottleneck(channels, hidden, style, residual) for _ in range(repeats)))


class C3(nn.Module):
    def __init__(self, inputs: int, outputs: int, style: Style, repeats: int, residual: bool):
        super().__init__()
        half = outputs // 2
        self.main = ConvUnit(inputs, half, style)
        self.bypass = ConvUnit(inputs, half, style)
        self.merge = ConvUnit(2 * half, outputs, style)
        self.bottlenecks = _bottlenecks(repeats, half, half, style, residual)

    def forward(self, features: Tensor) -> Tensor:
        branches = [self.bottlenecks(self.main(features)), self.bypass(features)]
        merged: Tensor = self.merge(torch.cat(branches, 1))
        return merged


class BottleneckCSP(nn.Module):
    def __init__(self, inputs: int, outputs: int, style: Style, repeats: int, residual: bool):
        super().__init__()
        half = outputs // 2
        self.main = ConvUnit(inputs, half, style)
        self.bypass = nn.Conv2d(inputs, half, 1, bias=False)
        self.transition = nn.Conv2d(half, half, 1, bias=False)
        self.merge = ConvUnit(2 * half, outputs, style)
        self.norm = style.make_norm(2 * half)
        self.activation = style.make_activation()
        self.bottlenecks = _bottlenecks(repeats, half, half, style, residual)

    def forward(self, features: Tensor) -> Tensor:
        branches = [self.transition(self.bottlenecks(self.main(features))), self.bypass(features)]
        merged: Tensor = self.merge(self.activation(self.norm(torch.cat(branches, 1))))
        return merged


class DarknetCSP(nn.Module):
    def __init__(self, inputs: int, outputs: int, style: Style, repeats: int, branch: int):
        super().__init__()
        self.bypass = ConvUnit(inputs, branch, style)
        self.main = ConvUnit(inputs, branch, style)
        self.bottlenecks = _bottlenecks(repeats, branch, outputs // 2, style, residual=True)
        self.transition = ConvUnit(branch, branch, style)
        self.merge = ConvUnit(2 * branch, outputs, style)

    def forward(self, features: Tensor) -> Tensor:
        branches = [self.transition(self.bottlenecks(self.main(features))), self.bypass(features)]
        merged: Tensor = self.merge(torch.cat(branches, 1))
        return merged


class TinyCSP(nn.Module):
    def __init__(self, inputs: int, outputs: int, style: Style):
        super().__init__()
        half = outputs // 2
        self.first = ConvUnit(inputs // 2, half, style, kernel=3)
        self.second = ConvUnit(half, half, style, kernel=3)
        self.merge = ConvUnit(2 * half, outputs, style)

    def forward(self, features: Tensor) -> Tensor:
        first = self.first(features[:, self.first.conv.in_channels :])
        merged: Tensor = self.merge(torch.cat([self.second(first), first], 1))
        return merged


class SPP(nn.Module):
    """Chained 5-pools reach 9 and 13 cells for less work than the wide pools: this is also SPPF."""

    def __init__(self, inputs: int, outputs: int, style: Style, widest_first: bool):
        super().__init__()
        self.reduce = ConvUnit(inputs, inputs // 2, style)
        self.merge = ConvUnit(2 * inputs, outputs, style)
        self.widest_first = widest_first

    def forward(self, features: Tensor) -> Tensor:
        pyramid = [self.reduce(features)]
        for _ in range(3):
            pyramid.append(functional.max_pool2d(pyramid[-1], 5, stride=1, padding=2))
        merged: Tensor = self.merge(torch.cat(pyramid[::-1] if self.widest_first else pyramid, 1))
        return merged
