"""The box around one region of Label Studio's, whose coordinates are percentages of the image."""

from collections.abc import Iterator
from typing import Annotated

import msgspec

from rayolo.datasets.problems import Kind
from rayolo.ingest.readers.shapes import Corners, around_ellipse, around_hinged, around_points, around_runs

_CHANNELS = 4


class Region(msgspec.Struct):
    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    radius_x: float | None = msgspec.field(default=None, name="radiusX")
    radius_y: float | None = msgspec.field(default=None, name="radiusY")
    rotation: Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)] | None = None
    points: list[tuple[float, float]] | None = None
    rle: list[Annotated[int, msgspec.Meta(ge=0, le=255)]] | None = None
    bitmap: str | None = msgspec.field(default=None, name="imageDataURL")
    original_width: Annotated[float, msgspec.Meta(ge=0, le=1e9)] | None = None
    original_height: Annotated[float, msgspec.Meta(ge=0, le=1e9)] | None = None


def region_box(region: Region, is_keypoint: bool) -> tuple[Corners, Kind | None] | None:
    """The corners as fractions, and the kind of outline if it is one. None if it is no object. Raises ValueError."""
    x, y, degrees = region.x, region.y, region.rotation or 0
    if region.bitmap:
        raise ValueError("a bitmask is not read; convert the region to a rectangle, a polygon or a brush mask")
    if region.rle:
        width, height = _size(region)
        return _scaled(around_runs(_painted(bytes(region.rle)), int(width)), 1 / width, 1 / height), Kind.MASK
    if region.points:
        xs, ys = zip(*region.points, strict=True)
        return _scaled(around_points(xs, ys), 0.01, 0.01), Kind.POLYGON
    if is_keypoint or (x, y, region.width, region.height) == (None,) * 4:
        return None
    # A turn keeps angles only where both axes have one unit.
    width, height = _size(region) if degrees % 180 else (1, 1)
    if x is None or y is None:
        raise ValueError("a region has no x or no y")
    if region.radius_x is not None and region.radius_y is not None:
        corners = around_ellipse(x * width, y * height, region.radius_x * width, region.radius_y * height, degrees)
        return _scaled(corners, 0.01 / width, 0.01 / height), Kind.POLYGON
    if region.width is None or region.height is None:
        raise ValueError("a rectangle has no width or no height")
    corners = around_hinged(x * width, y * height, region.width * width, region.height * height, degrees)
    return _scaled(corners, 0.01 / width, 0.01 / height), None


def _size(region: Region) -> tuple[float, float]:
    width, height = region.original_width or 0, region.original_height or 0
    if min(width, height) < 1:
        raise ValueError("a turned region or a mask needs original_width and original_height")
    return width, height


def _scaled(corners: Corners, x: float, y: float) -> Corners:
    # Near 0, float32 is fine enough to keep a rounding error, which would then change the snapshot's id.
    x1, y1, x2, y2 = (
        v if abs(v) > 1e-12 else 0 for v in (corners[0] * x, corners[1] * y, corners[2] * x, corners[3] * y)
    )
    return x1, y1, x2, y2


def _painted(rle: bytes) -> Iterator[tuple[int, int]]:
    """The first and last pixel of each run that a brush has painted.

    The bits give the number of RGBA values, the bits in a value, and four sizes that a run's length can have. Each run
    then has a flag for one repeated value, the choice of size, its length, and that value or all of them.
    """
    position = 0

    def read(bits: int) -> int:
        nonlocal position
        start, position = position // 8, position + bits
        end = (position + 7) // 8
        if end > len(rle):
            raise ValueError("a brush mask's rle is cut short")
        return int.from_bytes(rle[start:end]) >> (-position % 8) & ((1 << bits) - 1)

    total, value_bits, done = read(32), read(5) + 1, 0
    length_bits = [read(4) + 1 for _ in range(4)]
    while done < total:
        repeated, length = read(1), read(length_bits[read(2)]) + 1
        for step in [length] if repeated else [1] * length:
            if read(value_bits):
                yield done // _CHANNELS, (done + step - 1) // _CHANNELS
            done += step
