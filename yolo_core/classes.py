"""Class numbers mean something only beside their list of names, so models and datasets meet by name."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from yolo_core.detections import VALIDATION, Detections
from yolo_core.survivors import survives

ANY_CLASS = -1
"""The class number of an ignored region that is ignored for every class."""


def class_positions(names: Sequence[str], into: Sequence[str]) -> NDArray[np.int32]:
    """(len(names),) each name's position in `into`, or -1. Indexing it by class numbers renumbers them."""
    position = {name: index for index, name in enumerate(into)}
    return np.array([position.get(name, -1) for name in names], np.int32)


def renumber_labels(classes: NDArray[np.int32], names: Sequence[str], into: Sequence[str]) -> NDArray[np.int32]:
    """Labels' numbers in `names` as numbers in `into`, which has all of them."""
    return np.append(class_positions(names, into), np.int32(ANY_CLASS))[classes]


def renumber_detections(per_image: Sequence[Detections], names: Sequence[str], into: Sequence[str]) -> list[Detections]:
    """Detections numbered by `names`, numbered by `into` instead, without the classes that it lacks.

    Classes with the same name become one, whose boxes suppress each other.
    """
    positions = class_positions(names, into).astype(np.int64)
    renumbered = (replace(found, classes=positions[found.classes]) for found in per_image)
    kept = [found.take(found.classes >= 0) for found in renumbered]
    return kept if len(set(names)) == len(names) else [found.take(survives(found, VALIDATION.iou)) for found in kept]
