"""Class numbers mean something only beside their list of names, so models and datasets meet by name."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from yolo_core.detections import Detections

if TYPE_CHECKING:
    from yolo_core.metrics import Truth

ANY_CLASS = -1
"""The class number of an ignored region that is ignored for every class."""


def class_positions(names: Sequence[str], into: Sequence[str]) -> NDArray[np.int32]:
    """(len(names),) each name's position in `into`, or -1. Indexing it by class numbers renumbers them."""
    position = {name: index for index, name in enumerate(into)}
    return np.array([position.get(name, -1) for name in names], np.int32)


def renumber_detections(per_image: Sequence[Detections], names: Sequence[str], into: Sequence[str]) -> list[Detections]:
    """Detections numbered by `names`, numbered by `into` instead, without the classes that it lacks."""
    positions = class_positions(names, into).astype(np.int64)
    renumbered = (replace(found, classes=positions[found.classes]) for found in per_image)
    return [found.take(found.classes >= 0) for found in renumbered]


def renumber_truths(per_image: Sequence["Truth"], names: Sequence[str], into: Sequence[str]) -> list["Truth"]:
    """As `renumber_detections`, for labels."""
    positions = class_positions(names, into).astype(np.int64)
    renumbered = []
    for truth in per_image:
        classes = positions[truth.classes]
        kept = classes >= 0
        renumbered.append(replace(truth, boxes=truth.boxes[kept], classes=classes[kept], ignored=truth.ignored[kept]))
    return renumbered
