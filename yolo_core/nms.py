"""Non-maximum suppression: from many overlapping candidates to one box an object."""

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from yolo_core.detections import DEFAULT_MAX_DETECTIONS, Detections, Thresholds

# Suppression looks at this many candidates, or at so many for each box that may be kept if that is more.
# Up to 27 predictions learn each object, and the limit on boxes is about twice the objects.
CANDIDATES = 30_000
CANDIDATES_PER_DETECTION = 30


def suppress(boxes: Tensor, class_scores: Tensor, thresholds: Thresholds) -> Detections:
    """One image's boxes (n, 4) x1, y1, x2, y2 and their scores (n, classes), to its detections."""
    if thresholds.multi_label:
        rows, classes = (class_scores > thresholds.confidence).nonzero(as_tuple=True)
    else:
        best, classes = class_scores.max(1)
        (rows,) = (best > thresholds.confidence).nonzero(as_tuple=True)
        classes = classes[rows]
    scores = class_scores[rows, classes]

    # Suppression is quadratic, and an untrained model offers every box. Only better boxes decide a
    # box's fate, so once the best few leave enough survivors, the rest cannot change the answer.
    limit = thresholds.max_detections or DEFAULT_MAX_DETECTIONS
    available = min(len(scores), max(CANDIDATES, CANDIDATES_PER_DETECTION * limit))
    count = 2 * limit
    while True:
        top_scores, top = torch.topk(scores, min(count, available))
        best_few = Detections(boxes[rows[top]].cpu().numpy(), top_scores.cpu().numpy(), classes[top].cpu().numpy())
        survivors = np.flatnonzero(_survives(best_few, thresholds.iou))
        if len(survivors) >= limit or count >= available:
            return best_few.take(survivors[:limit])
        count *= 3


def _survives(candidates: Detections, iou: float) -> NDArray[np.bool_]:
    """Which candidates no better survivor of their class overlaps by more than `iou`.

    Class by class, because the batched functions of OpenCV and torchvision keep classes apart with
    an offset that is too small for boxes with negative coordinates.
    """
    corner_and_size = candidates.boxes.astype(np.float64)
    corner_and_size[:, 2:] -= corner_and_size[:, :2]
    survives = np.zeros(len(candidates), bool)
    for label in np.unique(candidates.classes):
        members = np.flatnonzero(candidates.classes == label)
        kept = cv2.dnn.NMSBoxes(corner_and_size[members], candidates.scores[members], 0, iou)  # type: ignore[arg-type]
        survives[members[np.asarray(kept, np.int64)]] = True
    return survives
