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
from yolo_core.settings import Augmentation

GREY = 114
_FLIP_CODES = {(True, False): 1, (False, True): 0, (True, True): -1}

Window = tuple[int, int, int, int]
"""Left, top, right and bottom, in an image's pixels."""
Affine = list[list[float]]
"""(2, 3), as plain numbers, which are quicker than arrays at this size."""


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
    size, rows = len(out), view.tolist()
    paint = _paint_turned if rows[0][1] or rows[1][0] else _paint_upright
    out.fill(GREY)
    shown, whole_areas = [np.empty((0, 5), np.float32)], [np.empty(0, np.float32)]
    for tile in tiles:
        image, labels = tile.sample.image, tile.sample.labels
        to_sample = [[x * tile.scale, y * tile.scale, x * tile.left + y * tile.top + shift] for x, y, shift in rows]
        on_canvas = (
            max(0, round(-tile.left / tile.scale)),
            max(0, round(-tile.top / tile.scale)),
            min(image.shape[1], round((2 * size - tile.left) / tile.scale)),
            min(image.shape[0], round((2 * size - tile.top) / tile.scale)),
        )
        if used := paint(image, on_canvas, to_sample, out):
            shown.append(_transform(clip_labels(labels, on_canvas), used))
            whole_areas.append(box_areas(labels) * abs(used[0][0] * used[1][1] - used[0][1] * used[1][0]))
    return still_visible(clip_labels(np.concatenate(shown), (0, 0, size, size)), np.concatenate(whole_areas))


def _transform(labels: Labels, matrix: Affine) -> Labels:
    """The upright boxes around the transformed ones.

    Each edge takes, of each axis, the nearer or the farther edge as the sign says, so this is one product.
    """
    (xx, xy, x), (yx, yy, y) = matrix
    near_xx, near_xy, near_yx, near_yy = max(xx, 0), max(xy, 0), max(yx, 0), max(yy, 0)
    far_xx, far_xy, far_yx, far_yy = xx - near_xx, xy - near_xy, yx - near_yx, yy - near_yy
    weights = [
        [1, 0, 0, 0, 0],
        [0, near_xx, near_yx, far_xx, far_yx],
        [0, near_xy, near_yy, far_xy, far_yy],
        [0, far_xx, far_yx, near_xx, near_yx],
        [0, far_xy, far_yy, near_xy, near_yy],
        [0, x, y, x, y],
    ]
    affine = np.array(weights, np.float32)
    return np.asarray(labels @ affine[:5] + affine[5], np.float32)


def _paint_upright(image: Pixels, window: Window, to_sample: Affine, out: Pixels) -> Affine | None:
    """Resize the visible part of the window into place, which is twice as quick as a warp.

    Both rectangles must be whole pixels. Returns the map that this rounding gives, or None if nothing is visible.
    """
    used, sources, targets = [[0.0] * 3, [0.0] * 3], [], []
    for axis in (0, 1):
        gain, shift, low, high = to_sample[axis][axis], to_sample[axis][2], window[axis], window[axis + 2]
        start, stop = sorted(min(len(out), max(0, round(gain * edge + shift))) for edge in (low, high))
        first, last = sorted(min(high, max(low, round((edge - shift) / gain))) for edge in (start, stop))
        if start == stop or first == last:
            return None
        used[axis][axis] = math.copysign((stop - start) / (last - first), gain)
        used[axis][2] = start - used[axis][axis] * (first if gain > 0 else last)
        sources.append(slice(first, last))
        targets.append(slice(start, stop))
    target = out[targets[1], targets[0]]
    cv2.resize(image[sources[1], sources[0]], target.shape[1::-1], target)
    if (code := _FLIP_CODES.get((used[0][0] < 0, used[1][1] < 0))) is not None:
        cv2.flip(target, code, target)
    return used


def _paint_turned(image: Pixels, window: Window, to_sample: Affine, out: Pixels) -> Affine | None:
    left, top, right, bottom = window
    # From the window's corner; and boxes put pixel edges at integers, but OpenCV pixel centres.
    matrix = [[x, y, x * (left + 0.5) + y * (top + 0.5) + shift - 0.5] for x, y, shift in to_sample]
    cv2.warpAffine(
        image[top:bottom, left:right], np.array(matrix), out.shape[1::-1], out, borderMode=cv2.BORDER_TRANSPARENT
    )
    return to_sample
