"""All that the network, the training step, the detector and the exporters know of a head."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from yolo_core.heads.config import HeadConfig
from yolo_core.settings import LossSettings

Config = TypeVar("Config", bound=HeadConfig)


class Loss(nn.Module, ABC):
    """Label assignment and the losses. Both are compiled, so they keep static shapes and read nothing back.

    `outputs` is what the head returned. boxes: (boxes, 6) as image, class, x1, y1, x2, y2, where a negative class
    marks an ignored region or padding.
    """

    names: ClassVar[tuple[str, ...]]
    """MLflow shows each loss as `loss/NAME`."""

    @abstractmethod
    def assign(self, outputs: list[Tensor], boxes: Tensor) -> tuple[Any, Tensor]:
        """The targets, and the totals that the losses are divided by. The step adds up the ranks' totals."""

    @abstractmethod
    def forward(self, outputs: list[Tensor], boxes: Tensor, targets: Any, totals: Tensor) -> Tensor:
        """The weighted losses (names,), as this rank's share of the global batch's."""


class Head(nn.ModuleList, ABC, Generic[Config]):
    """One module for each detection level, finest first. `widths` are the channels of the features that they read."""

    def __init__(self, config: Config, widths: Sequence[int], strides: Sequence[int], classes: int) -> None:
        super().__init__()
        self.config, self.strides, self.classes = config, strides, classes
        self.extend(map(self.make_level, widths, strides))

    @abstractmethod
    def make_level(self, width: int, stride: int) -> nn.Module:
        """One level's layers, as they start from scratch."""

    @abstractmethod
    def forward(self, features: list[Tensor]) -> list[Tensor]:
        """From each level's (batch, channels, rows, columns) to raw predictions, laid out as the head likes."""

    @abstractmethod
    def decode(self, outputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Every prediction in float32: boxes (batch, n, 4) as x1, y1, x2, y2, and scores (batch, n, classes)."""

    def candidates(self, outputs: list[Tensor], confidence: float) -> list[tuple[Tensor, Tensor]]:
        """Each image's boxes and scores. A head may save time by leaving out those that cannot pass `confidence`."""
        return list(zip(*self.decode(outputs), strict=True))

    @abstractmethod
    def loss(self, settings: LossSettings, image_size: int, batch_size: int) -> Loss:
        """`settings` has no blanks, and `batch_size` is global."""

    @abstractmethod
    def inherit(self, trained: Self, sources: NDArray[np.int32]) -> None:
        """Take what carries over from `trained`. sources: (classes,), each one's number there, or -1 if it is new."""
