"""Non-maximum suppression: from many overlapping candidates to one box an object."""

import torch
from torch import Tensor

from yolo_core.detections import Detections, Thresholds
from yolo_core.survivors import best_survivors


def suppress(boxes: Tensor, class_scores: Tensor, thresholds: Thresholds) -> Detections:
    """One image's boxes (n, 4) x1, y1, x2, y2 and their scores (n, classes), to its detections."""
    if thresholds.multi_label:
        rows, classes = (class_scores > thresholds.confidence).nonzero(as_tuple=True)
    else:
        best, classes = class_scores.max(1)
        (rows,) = (best > thresholds.confidence).nonzero(as_tuple=True)
        classes = classes[rows]
    scores = class_scores[rows, classes]

    def most_confident(count: int) -> Detections:
        top_scores, top = torch.topk(scores, count)
        return Detections(boxes[rows[top]].cpu().numpy(), top_scores.cpu().numpy(), classes[top].cpu().numpy())

    return best_survivors(most_confident, len(scores), thresholds)
