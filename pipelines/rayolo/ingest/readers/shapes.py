"""The upright box around a shape that a labelling tool drew."""

import math
from collections.abc import Iterable, Sequence

Corners = tuple[float, float, float, float]


def around_points(xs: Sequence[float], ys: Sequence[float]) -> Corners:
    return min(xs), min(ys), max(xs), max(ys)


def around_all(boxes: Sequence[Corners]) -> Corners:
    return around_points([x for box in boxes for x in box[::2]], [y for box in boxes for y in box[1::2]])


def around_rotated(corners: Corners, degrees: float) -> Corners:
    """Of a rectangle in pixels that is turned about its centre."""
    if not degrees % 180:
        return corners
    x1, y1, x2, y2 = corners
    cos, sin = map(abs, _cos_sin(degrees))
    width, height = abs(x2 - x1), abs(y2 - y1)
    x, y, reach_x, reach_y = (x1 + x2) / 2, (y1 + y2) / 2, width * cos + height * sin, width * sin + height * cos
    return x - reach_x / 2, y - reach_y / 2, x + reach_x / 2, y + reach_y / 2


def around_hinged(x: float, y: float, width: float, height: float, degrees: float) -> Corners:
    """Of a rectangle in pixels that is turned clockwise about its top left corner (x, y)."""
    cos, sin = _cos_sin(degrees)
    offsets = (0, 0), (width, 0), (0, height), (width, height)
    return around_points([x + u * cos - v * sin for u, v in offsets], [y + u * sin + v * cos for u, v in offsets])


def around_ellipse(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> Corners:
    """Of an ellipse in pixels that is turned about its centre (x, y)."""
    cos, sin = _cos_sin(degrees)
    reach_x, reach_y = math.hypot(radius_x * cos, radius_y * sin), math.hypot(radius_x * sin, radius_y * cos)
    return x - reach_x, y - reach_y, x + reach_x, y + reach_y


def around_runs(runs: Iterable[tuple[int, int]], width: int) -> Corners:
    """Of a mask's runs, each a first and a last pixel, counted along rows of `width`. An empty mask has no area."""
    boxes: list[Corners] = []
    for first, last in runs:
        (top, left), (bottom, right) = divmod(first, width), divmod(last, width)
        boxes.append((left, top, right + 1, bottom + 1) if top == bottom else (0, top, width, bottom + 1))
    return around_all(boxes) if boxes else (0, 0, 0, 0)


def _cos_sin(degrees: float) -> tuple[float, float]:
    # Rounded, so that a quarter turn gives whole pixels.
    return round(math.cos(math.radians(degrees)), 12), round(math.sin(math.radians(degrees)), 12)
