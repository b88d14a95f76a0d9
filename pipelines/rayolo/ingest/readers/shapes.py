"""The upright box around a shape that a labelling tool drew."""

import math
from collections.abc import Sequence

Corners = tuple[float, float, float, float]


def around_points(xs: Sequence[float], ys: Sequence[float]) -> Corners:
    return min(xs), min(ys), max(xs), max(ys)


def around_rotated(corners: Corners, degrees: float) -> Corners:
    """Of a rectangle in pixels that is turned about its centre."""
    if not degrees % 180:
        return corners
    x1, y1, x2, y2 = corners
    # Rounded, so that a quarter turn gives whole pixels.
    cos, sin = (round(abs(function(math.radians(degrees))), 12) for function in (math.cos, math.sin))
    width, height = abs(x2 - x1), abs(y2 - y1)
    x, y, reach_x, reach_y = (x1 + x2) / 2, (y1 + y2) / 2, width * cos + height * sin, width * sin + height * cos
    return x - reach_x / 2, y - reach_y / 2, x + reach_x / 2, y + reach_y / 2
