"""The vocabulary in which architectures are described. Plain data: `blocks` turns it into torch.

An architecture is a sequence of layers. Each reads the one before it unless it names a `source`.
"""

from dataclasses import dataclass
from typing import Literal

Activation = Literal["silu", "leaky", "mish"]


@dataclass(frozen=True, kw_only=True)
class Layer:
    name: str | None = None
    """What later layers call this one's output."""
    source: str | None = None
    """The layer to read, if not the one before."""
    level: int | None = None
    """The detection level (0 is the finest) whose head reads this layer."""
    activation: Activation | None = None
    """In place of the preset's own."""


@dataclass(frozen=True)
class Conv(Layer):
    """Convolution, batch norm, activation: the papers' CBL, or CBM with Mish."""

    channels: int
    kernel: int = 1
    stride: int = 1


@dataclass(frozen=True)
class Focus(Layer):
    """Space-to-depth, then a 3x3 convolution."""

    channels: int


@dataclass(frozen=True)
class C3(Layer):
    channels: int
    repeats: int
    residual: bool = True


@dataclass(frozen=True)
class BottleneckCSP(Layer):
    """CSP1_X with residuals, CSP2_X without."""

    channels: int
    repeats: int
    residual: bool = True


@dataclass(frozen=True)
class DarknetCSP(Layer):
    """A stage of CSPDarknet53, after its strided convolution."""

    channels: int
    repeats: int
    branch_channels: int


@dataclass(frozen=True)
class TinyCSP(Layer):
    """YOLOv4-tiny's block between its first convolution and its concatenation."""

    channels: int


@dataclass(frozen=True)
class SPP(Layer):
    """Halve the channels, pool over 5, 9 and 13 cells, mix. SPPF computes the same values."""

    channels: int
    widest_first: bool = False


@dataclass(frozen=True)
class Concat(Layer):
    """Joins named layers by channel; `None` stands for the layer before."""

    parts: tuple[str | None, ...]


@dataclass(frozen=True)
class Upsample(Layer):
    """Nearest neighbour, to twice the height and width."""


@dataclass(frozen=True)
class MaxPool(Layer):
    """2x2, to half the height and width."""
