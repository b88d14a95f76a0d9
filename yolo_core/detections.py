"""What a detector returns, and the thresholds that decide what it keeps."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from yolo_core.errors import InputError

DEFAULT_MAX_DETECTIONS = 300


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects in one image, most confident first."""

    boxes: NDArray[np.float32]
    """(n, 4): x1, y1, x2, y2 in pixels of the upright original image."""
    scores: NDArray[np.float32]
    """(n,), from 0 to 1."""
    classes: NDArray[np.int64]
    """(n,): positions in the model's list of class names."""

    def __len__(self) -> int:
        return len(self.scores)

    def take(self, which: NDArray[np.bool_] | NDArray[np.int64] | slice) -> "Detections":
        return Detections(self.boxes[which], self.scores[which], self.classes[which])


@dataclass(frozen=True)
class Thresholds:
    confidence: float = 0.25
    """Keep boxes that score more than this."""
    iou: float = 0.45
    """Drop a box that overlaps a better one of its class by more than this."""
    max_detections: int | None = None
    """The most boxes to keep for an image. None leaves it to the model."""
    multi_label: bool = False
    """Report a box under every class that scores enough, not only its best."""

    def __post_init__(self) -> None:
        for name, value in (("confidence", self.confidence), ("IoU", self.iou)):
            if not 0 <= value <= 1:
                raise InputError(f"The {name} threshold must be from 0 to 1, not {value}.")
        if self.max_detections is not None and self.max_detections < 1:
            raise InputError(f"The most boxes to keep must be 1 or more, not {self.max_detections}.")

    def with_default_limit(self, max_detections: int) -> "Thresholds":
        """These thresholds, keeping at most `max_detections` boxes unless they have a limit of their own."""
        return replace(self, max_detections=self.max_detections or max_detections)


def detection_limit(most_objects: int) -> int:
    """How many boxes to keep for an image, where the fullest labelled image has `most_objects`.

    Twice as many, in hundreds, leaves room for false boxes that outscore true ones, and for fuller images.
    """
    return max(DEFAULT_MAX_DETECTIONS, 100 * math.ceil(2 * most_objects / 100))


PREDICTION = Thresholds()
VALIDATION = Thresholds(confidence=0.001, iou=0.6, multi_label=True)
