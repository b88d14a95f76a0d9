"""The part of non-maximum suppression that needs no torch: which of the best candidates survive."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from yolo_core.detections import DEFAULT_MAX_DETECTIONS, Detections, Thresholds

# Suppression looks at this many candidates, or at so many for each box that may be kept if that is more.
# Up to 27 predictions learn each object, and the limit on boxes is about twice the objects.
CANDIDATES = 30_000
CANDIDATES_PER_DETECTION = 30


def best_survivors(best: Callable[[int], Detections], candidates: int, thresholds: Thresholds) -> Detections:
    """An image's detections. `best(n)` gives the n most confident of its `candidates`, in order."""
    # Suppression is quadratic, and an untrained model offers every box. Only better boxes decide a
    # box's fate, so once the best few leave enough survivors, the rest cannot change the answer.
    limit = thresholds.max_detections or DEFAULT_MAX_DETECTIONS
    available = min(candidates, max(CANDIDATES, CANDIDATES_PER_DETECTION * limit))
    count = 2 * limit
    while True:
        best_few = best(min(count, available))
        survivors = np.flatnonzero(survives(best_few, thresholds.iou))
        if len(survivors) >= limit or count >= available:
            return best_few.take(survivors[:limit])
        count *= 3


def survives(candidates: Detections, iou: float) -> NDArray[np.bool_]:
    """Which candidates no better survivor of their class overlaps by more than `iou`.

    Class by class, because the batched functions of OpenCV and torchvision keep classes apart with
    an offset that is too small for boxes with negative coordinates.
    """
    corner_and_size = candidates.boxes.astype(np.float64)
    corner_and_size[:, 2:] -= corner_and_size[:, :2]
    kept = np.zeros(len(candidates), bool)
    for label in np.unique(candidates.classes):
        members = np.flatnonzero(candidates.classes == label)
        best = cv2.dnn.NMSBoxes(corner_and_size[members], candidates.scores[members], 0, iou)  # type: ignore[arg-type]
        kept[members[np.asarray(best, np.int64)]] = True
    return kept
