"""What augmentation takes and gives."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

IGNORED = -1
"""The class of a region that is taught neither as an object nor as background."""

Pixels = NDArray[np.uint8]
Labels = NDArray[np.float32]
"""(boxes, 5): class, x1, y1, x2, y2 in pixels."""

MIN_SIDE = 2
MIN_VISIBLE_SHARE = 0.1
MAX_ASPECT = 100


@dataclass(frozen=True)
class Sample:
    image: Pixels
    labels: Labels


@dataclass(frozen=True)
class Batch:
    """images: uint8 (batch, size, size, 3). boxes: (boxes, 6) as image, class, x1, y1, x2, y2.

    colours: (batch, 3, 3), the colour jitter that the device has yet to apply, or None if it is in the pixels.
    """

    images: Pixels
    boxes: NDArray[np.float32]
    colours: NDArray[np.float32] | None = None


def box_areas(labels: Labels) -> NDArray[np.float32]:
    return (labels[:, 3] - labels[:, 1]) * (labels[:, 4] - labels[:, 2])


def clip_labels(labels: Labels, window: tuple[float, float, float, float]) -> Labels:
    left, top, right, bottom = window
    low = np.array([IGNORED, left, top, left, top], np.float32)
    high = np.array([np.inf, right, bottom, right, bottom], np.float32)
    return np.minimum(np.maximum(labels, low), high)


def still_visible(labels: Labels, whole_areas: NDArray[np.float32]) -> Labels:
    """The clipped boxes that show enough to learn from. Any piece of an ignored region stays ignored."""
    width, height = labels[:, 3] - labels[:, 1], labels[:, 4] - labels[:, 2]
    short, long = np.minimum(width, height), np.maximum(width, height)
    enough = (width * height > MIN_VISIBLE_SHARE * whole_areas) & (long < MAX_ASPECT * short)
    return labels.compress((short > MIN_SIDE) & (enough | (labels[:, 0] == IGNORED)), axis=0)
