"""Non-maximum suppression: from many overlapping candidates to one box an object."""

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from yolo_core.detections import Detections, Thresholds

MAX_CANDIDATES = 30_000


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
    available = min(len(scores), MAX_CANDIDATES)
    count = 2 * thresholds.max_detections
    while True:
        best_few = torch.topk(scores, min(count, available)).indices
        survivors = batched_nms(boxes[rows[best_few]], scores[best_few], classes[best_few], thresholds.iou)
        if len(survivors) >= thresholds.max_detections or count >= available:
            break
        count *= 3
    kept = best_few[survivors[: thresholds.max_detections]]
    return Detections(boxes[rows[kept]].cpu().numpy(), scores[kept].cpu().numpy(), classes[kept].cpu().numpy())
