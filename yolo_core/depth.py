"""From samples of more than 8 bits to 8, by what each picture uses of its range.

A file's type says little: cameras put 10, 12 or 14 bits into 16, and a thermal scene is a narrow band far from zero.
Trained models depend on every number here. A change is a new pixel rule, beside this one.
"""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

_SENSOR_RANGES = (1 << 8, 1 << 10, 1 << 12, 1 << 14, 1 << 16)
# A picture that fills less than the first share of its range is stretched, and one past the second is only scaled.
# Between them the two are blended, so that similar frames stay similar.
_NARROW, _WIDE = 0.2, 0.3
_TAIL_PERCENT = 0.5
_COUNTED_PIXELS = 1 << 16


def to_eight_bits(samples: NDArray[Any]) -> NDArray[np.uint8]:
    """samples: (height, width, bands) of any number type. All bands share one scale, which keeps the colours."""
    if samples.dtype == np.uint8:
        return samples
    if samples.dtype == np.uint16 and _is_widened(samples):
        return np.asarray(samples >> 8, np.uint8)
    with np.errstate(over="ignore", invalid="ignore"):
        values = samples.astype(np.float32)
        if samples.dtype.kind == "f":
            values[~(np.abs(values) < 1e30)] = 0  # NaN, infinity and the type's own ends all mean no data.
        low, high = _used_range(values if samples.dtype != np.uint16 else np.ascontiguousarray(samples))
        black, white = _window(low, high, _SENSOR_RANGES if samples.dtype.kind != "f" else (1, *_SENSOR_RANGES))
        values -= black
        values *= 256 / (white - black)
        return np.asarray(values.clip(0, 255, out=values), np.uint8)


def _is_widened(samples: NDArray[np.uint16]) -> bool:
    """Whether these are 8-bit samples times 257 or 256, however dark."""
    low_bytes = samples.astype(np.uint8)
    return not low_bytes.any() or np.array_equal(low_bytes, samples >> 8)


def _used_range(values: NDArray[Any]) -> tuple[float, float]:
    """The scene's lowest and highest values, without hot or dead pixels and areas of no data."""
    smooth = cv2.medianBlur(values, 3).reshape(values.shape)
    lowest, highest = float(smooth.min()), float(smooth.max())
    if lowest == highest:  # Points on a flat ground are the scene.
        return float(values.min()), float(values.max())
    # No data is written as 0, as a negative number below all others, or as the highest number that 16 bits hold.
    is_scene = (smooth != min(lowest, 0)) & (smooth != 0) & (smooth != 0xFFFF)
    if not is_scene.all():
        scene = smooth[is_scene]
        if scene.size and scene.min() < scene.max():
            smooth, lowest, highest = scene, float(scene.min()), float(scene.max())
    counted = smooth.reshape(-1)[:: 6 * (smooth.size // (6 * _COUNTED_PIXELS)) + 1]  # The step visits every band.
    low, high = np.percentile(counted, [_TAIL_PERCENT, 100 - _TAIL_PERCENT]).tolist()
    # Small warm objects keep their detail, but a flame or the sun may not take all the grey levels.
    reach = high - low or math.inf
    return max(lowest, low - reach), min(highest, high + reach)


def _window(low: float, high: float, ranges: tuple[int, ...]) -> tuple[float, float]:
    """The values that become 0 and 256."""
    full = next((top for top in ranges if high < top or high == top == 1), None)
    if low == high:
        return 0, full or high
    if full is None or low < 0:
        return low, high
    scaled = min(max(((high - low) / full - _NARROW) / (_WIDE - _NARROW), 0), 1)
    return (1 - scaled) * low, (1 - scaled) * high + scaled * full
