"""The sides that an image can be on, and how many to hold out."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

Sides = NDArray[np.int8]


class Side(IntEnum):
    """Stored, so a value never changes."""

    NEW = 0
    TRAIN = 1
    GAP = 2
    VAL = 3


@dataclass(frozen=True)
class Target:
    images: float
    """How many to aim for."""
    share: float
    """The same, as a share of all."""
    most: float

    @property
    def longest_clip(self) -> float:
        """That can be held out whole."""
        return 1.2 * self.images
