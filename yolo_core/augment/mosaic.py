"""Mosaic with one resampling.

Tiles are laid out on a canvas of twice the image size, and a random view of the canvas becomes the sample. The canvas
is never painted: each tile's placement is composed with the view, and only its visible part is written.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from yolo_core.augment.sample import Labels, Pixels, Sample, box_areas, clip_labels, still_visible
from yolo_core.recipe import Augmentation

GREY = 114


@dataclass(frozen=True)
class Tile:
    """A sample on the canvas: scaled by `scale`, with its top left corner at `left`, `top`."""

    sample: Sample
    scale: float
    left: float
    top: float


def place_four(samples: Sequence[Sample], size: int, rng: np.random.Generator) -> list[Tile]:
    """Four images, each with a long side of `size`, meeting at a random point. Each takes a random corner."""
    x, y = rng.uniform(size / 2, 3 * size / 2, 2).tolist()
    tiles = []
    for sample, corner in zip(samples, rng.permutation(4).tolist(), strict=True):
        height, width = sample.image.shape[:2]
        scale = size / max(height, width)
        left = x if corner % 2 else x - width * scale
        top = y if corner // 2 else y - height * scale
        tiles.append(Tile(sample, scale, left, top))
    return tiles


def place_one(sample: Sample, size: int) -> list[Tile]:
    height, width = sample.image.shape[:2]
    scale = size / max(height, width)
    return [Tile(sample, scale, size - width * scale / 2, size - height * scale / 2)]


def draw_view(size: int, settings: Augmentation, rng: np.random.Generator) -> NDArray[np.float64]:
    """A random (2, 3) affine map from the canvas to the sample."""
    zoom, turn, shear_x, shear_y, shift_x, shift_y = rng.uniform(-1, 1, 6).tolist()
    flip_x, flip_y = (-1 if rng.random() < share else 1 for share in (settings.horizontal_flip, settings.vertical_flip))
    angle = math.radians(turn * settings.rotation)
    cos, sin = math.cos(angle), math.sin(angle)
    slant_x, slant_y = (math.tan(math.radians(value * settings.shear)) for value in (shear_x, shear_y))
    scale_x, scale_y = (flip * (1 + zoom * settings.scale) for flip in (flip_x, flip_y))
    xx, xy = scale_x * (cos + slant_x * sin), scale_x * (slant_x * cos - sin)
    yx, yy = scale_y * (slant_y * cos + sin), scale_y * (cos - slant_y * sin)
    return np.array(
        [
            [xx, xy, size * (0.5 + shift_x * settings.shift - xx - xy)],
            [yx, yy, size * (0.5 + shift_y * settings.shift - yx - yy)],
        ]
    )


def render(tiles: Sequence[Tile], view: NDArray[np.float64], out: Pixels) -> Labels:
    """Paint the view of the tiles into `out`, (size, size, 3), and return the boxes that remain visible."""
    size = len(out)
    out.fill(GREY)
    for tile in tiles:
        _paint(tile, view.tolist(), out)
    whole = np.concatenate([_labels_on_canvas(tile) for tile in tiles])
    on_canvas = clip_labels(whole, (0, 0, 2 * size, 2 * size))
    visible = clip_labels(_transform(on_canvas, view), (0, 0, size, size))
    return still_visible(visible, box_areas(whole) * abs(view[0, 0] * view[1, 1] - view[0, 1] * view[1, 0]))


def _labels_on_canvas(tile: Tile) -> Labels:
    scale = np.array([1, tile.scale, tile.scale, tile.scale, tile.scale], np.float32)
    return tile.sample.labels * scale + np.array([0, tile.left, tile.top, tile.left, tile.top], np.float32)


def _transform(labels: Labels, view: NDArray[np.float64]) -> Labels:
    """The upright boxes around the transformed ones."""
    centres = (labels[:, 1:3] + labels[:, 3:5]) / 2 @ view[:, :2].T + view[:, 2]
    halves = (labels[:, 3:5] - labels[:, 1:3]) / 2 @ np.abs(view[:, :2]).T
    return np.hstack([labels[:, :1], centres - halves, centres + halves]).astype(np.float32)


def _paint(tile: Tile, view: list[list[float]], out: Pixels) -> None:
    size, image = len(out), tile.sample.image
    # The part of the image that lies on the canvas, and where that part starts there.
    first_x, first_y = (max(0, round(-start / tile.scale)) for start in (tile.left, tile.top))
    last_x, last_y = (round((2 * size - start) / tile.scale) for start in (tile.left, tile.top))
    source = image[first_y:last_y, first_x:last_x]
    left, top = tile.left + first_x * tile.scale, tile.top + first_y * tile.scale
    height, width = source.shape[:2]

    rows, spans = [], []
    for from_x, from_y, offset in view:
        per_x, per_y, origin = from_x * tile.scale, from_y * tile.scale, from_x * left + from_y * top + offset
        start = max(0, round(origin + min(0, per_x * width) + min(0, per_y * height)))
        stop = min(size, round(origin + max(0, per_x * width) + max(0, per_y * height)))
        if stop <= start:
            return
        # Boxes put pixel edges at integers, and OpenCV pixel centres.
        rows.append([per_x, per_y, origin - start + (per_x + per_y - 1) / 2])
        spans.append(slice(start, stop))
    target = out[spans[1], spans[0]]
    # Turned tiles' bounding rectangles overlap, so they need the transparent border, which is four times slower.
    border = cv2.BORDER_TRANSPARENT if view[0][1] or view[1][0] else cv2.BORDER_CONSTANT
    cv2.warpAffine(source, np.array(rows), target.shape[1::-1], target, cv2.INTER_LINEAR, border, (GREY,) * 3)
