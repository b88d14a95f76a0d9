"""Colour jitter as one 3x3 matrix for each sample, which costs one pass over the pixels and no change to HSV."""

import numpy as np
from numpy.typing import NDArray

from yolo_core.settings import Augmentation

_MEAN = np.full((3, 3), 1 / 3)
_QUARTER_TURN = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / np.sqrt(3)


def draw_colours(count: int, settings: Augmentation, rng: np.random.Generator) -> NDArray[np.float32]:
    """(count, 3, 3) matrices that multiply an RGB column: a turn about the grey axis, then two gains."""
    hue, saturation, brightness = rng.uniform(-1, 1, (3, count, 1, 1))
    angle = 2 * np.pi * settings.hue * hue
    chroma = np.cos(angle) * (np.eye(3) - _MEAN) + np.sin(angle) * _QUARTER_TURN
    matrices = (1 + settings.brightness * brightness) * (_MEAN + (1 + settings.saturation * saturation) * chroma)
    return np.asarray(matrices, np.float32)
