"""Pictures for people: boxes on images, and many images on one sheet. All uint8 RGB (h, w, 3)."""

import colorsys
import math
from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from yolo_core.lettering import Caption, class_caption, ink

Image = NDArray[np.uint8]

JPEG_LONGEST_SIDE = 65_500
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def class_colour(index: int) -> tuple[int, int, int]:
    """A light colour. Golden-ratio steps keep the hues of any run of classes far apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.33 + index * _GOLDEN_RATIO) % 1, 0.65, 1.0)
    return round(255 * red), round(255 * green), round(255 * blue)


def draw_boxes(
    image: Image,
    boxes: ArrayLike,
    classes: ArrayLike,
    names: Sequence[str],
    scores: ArrayLike | None = None,
) -> Image:
    """A copy of `image` with boxes (n, 4) x1, y1, x2, y2 and their labels; the first is on top."""
    canvas = image.copy()
    # Lines and letters in proportion to a strip's length would cover it.
    extent = min(max(canvas.shape[:2]), 4 * min(canvas.shape[:2]))
    thickness, font_size = max(1, round(extent / 450)), max(12, round(extent / 55))
    corners = np.asarray(boxes).reshape(-1, 4).round().astype(int).tolist()
    indices = np.asarray(classes).astype(int).tolist()
    captions = {index: class_caption(index, names[index]) for index in set(indices)}
    labels = [[captions[index]] for index in indices]
    if scores is not None:
        labels = [[*label, Caption(f"{score:.2f}")] for label, score in zip(labels, np.asarray(scores), strict=True)]
    for (x1, y1, x2, y2), index, label in reversed(list(zip(corners, indices, labels, strict=True))):
        colour = class_colour(index)
        cv2.rectangle(canvas, (x1, y1), (x2 - 1, y2 - 1), colour, thickness)
        _stamp(canvas, np.hstack([ink(caption, font_size) for caption in label]), x1, y1, colour)
    return canvas


def _stamp(canvas: Image, letters: NDArray[np.uint8], left: int, bottom: int, colour: tuple[int, int, int]) -> None:
    """Black letters on `colour`, moved inside the canvas as far as they fit."""
    height, width = letters.shape
    left, top = max(0, min(left, canvas.shape[1] - width)), max(0, bottom - height)
    patch = canvas[top : top + height, left : left + width]
    patch[:] = _shades(colour).take(letters[: patch.shape[0], : patch.shape[1]], axis=0)


@cache
def _shades(colour: tuple[int, int, int]) -> NDArray[np.uint8]:
    """(256, 3): from `colour` to black."""
    return np.linspace(colour, 0, 256).round().astype(np.uint8)


def contact_sheet(images: Sequence[Image], columns: int | None = None, long_side: int = 640) -> Image:
    """The images in a grid, row by row, each shrunk to `long_side` if it is larger."""
    gap = 4
    tiles = [shrunk(image, long_side) for image in images]
    columns = columns or math.ceil(math.sqrt(len(tiles)))
    height = max(tile.shape[0] for tile in tiles) + gap
    width = max(tile.shape[1] for tile in tiles) + gap
    rows = math.ceil(len(tiles) / columns)
    sheet = np.full((rows * height - gap, columns * width - gap, 3), 255, np.uint8)
    for position, tile in enumerate(tiles):
        top, left = position // columns * height, position % columns * width
        sheet[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
    return sheet


def encode_jpeg(image: Image, quality: int = 90) -> bytes:
    """The image as a JPEG file, shrunk if it is longer than the format allows."""
    bgr = cv2.cvtColor(shrunk(image, JPEG_LONGEST_SIDE), cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def shrunk(image: Image, long_side: int) -> Image:
    """`image`, scaled down if its long side is over `long_side`."""
    height, width = image.shape[:2]
    scale = long_side / max(height, width)
    if scale >= 1:
        return image
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    return np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA), np.uint8)
