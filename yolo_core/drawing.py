"""Pictures for people: boxes on images, and many images on one sheet. All uint8 RGB (h, w, 3)."""

import colorsys
import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

Image = NDArray[np.uint8]

_FONT = cv2.FONT_HERSHEY_SIMPLEX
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
    long_side = max(canvas.shape[:2])
    thickness = max(1, round(long_side / 450))
    font_scale = max(0.33, long_side / 1600)
    corners = np.asarray(boxes).reshape(-1, 4).round().astype(int).tolist()
    indices = np.asarray(classes).astype(int).tolist()
    labels = [names[index] for index in indices]
    if scores is not None:
        labels = [f"{name} {score:.2f}" for name, score in zip(labels, np.asarray(scores), strict=True)]
    for (x1, y1, x2, y2), index, label in reversed(list(zip(corners, indices, labels, strict=True))):
        colour = class_colour(index)
        cv2.rectangle(canvas, (x1, y1), (x2 - 1, y2 - 1), colour, thickness)
        (width, height), descent = cv2.getTextSize(label, _FONT, font_scale, 1)
        left = max(0, min(x1, canvas.shape[1] - width))
        top = max(0, y1 - height - descent)
        cv2.rectangle(canvas, (left, top), (left + width, top + height + descent), colour, cv2.FILLED)
        weight = max(1, thickness // 2)
        cv2.putText(canvas, label, (left, top + height), _FONT, font_scale, (0, 0, 0), weight, cv2.LINE_AA)
    return canvas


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
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def shrunk(image: Image, long_side: int) -> Image:
    """`image`, scaled down if its long side is over `long_side`."""
    height, width = image.shape[:2]
    scale = long_side / max(height, width)
    if scale >= 1:
        return image
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    return np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA), np.uint8)
