"""Fitting an image to a network's input, and taking boxes back to the image."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from yolo_core.detections import Detections

PADDING_VALUE = 114


@dataclass(frozen=True, eq=False)
class Letterboxed:
    pixels: NDArray[np.uint8]
    """(height, width, 3) RGB."""
    original_size: tuple[int, int]
    """Width and height of the upright original."""
    content_size: tuple[int, int]
    """Width and height that the original takes up in `pixels`."""
    offset: tuple[int, int]
    """Padding at the left and the top."""

    def to_original(self, boxes: NDArray[np.float32]) -> NDArray[np.float32]:
        """Boxes (n, 4) x1, y1, x2, y2 in `pixels`, in the original's pixels and clipped to it."""
        size, content, offset = (
            np.array(pair * 2, np.float32) for pair in (self.original_size, self.content_size, self.offset)
        )
        return np.clip((boxes - offset) * (size / content), np.float32(0), size)

    def restore(self, detections: Detections) -> Detections:
        """Detections in `pixels`, in the original's pixels. Those wholly in the padding are dropped."""
        boxes = self.to_original(detections.boxes)
        return replace(detections, boxes=boxes).take((boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1]))


def letterbox(
    image: NDArray[np.uint8],
    image_size: int,
    stride: int,
    square: bool = False,
    original_size: tuple[int, int] | None = None,
) -> Letterboxed:
    """Scale the long side to `image_size`, and pad evenly to a multiple of `stride` or to a square.

    The result depends on this image alone, never on a batch. Give `original_size` (width, height)
    if `image` is a reduced copy.
    """
    width, height = original_size or (image.shape[1], image.shape[0])
    scale = image_size / max(width, height)
    content = (max(1, round(width * scale)), max(1, round(height * scale)))
    interpolation = cv2.INTER_AREA if max(image.shape[:2]) > image_size else cv2.INTER_LINEAR
    resized = cv2.resize(image, content, interpolation=interpolation)
    multiple = image_size if square else stride
    spare_x, spare_y = (math.ceil(side / multiple) * multiple - side for side in content)
    left, top = spare_x // 2, spare_y // 2
    pixels = cv2.copyMakeBorder(
        resized, top, spare_y - top, left, spare_x - left, cv2.BORDER_CONSTANT, value=(PADDING_VALUE,) * 3
    )
    return Letterboxed(np.asarray(pixels, np.uint8), (width, height), content, (left, top))
