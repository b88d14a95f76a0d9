"""64-bit hashes of labels, computed over whole columns."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rayolo.datasets.split import Split
from yolo_core.classes import renumber_labels

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def box_fingerprints(corners: NDArray[np.float32], *columns: NDArray[Any]) -> NDArray[np.uint64]:
    """(m,) of corners (m, 4) and any whole-number columns (m,)."""
    state = np.ones(len(corners), np.uint64)
    for column in (*corners.view(np.uint32).T, *columns):
        state ^= column.astype(np.uint64)
        state *= _MULTIPLIER
        state ^= state >> np.uint64(29)
    return state


def label_fingerprints(split: Split) -> NDArray[np.uint64]:
    """(n,) equal for images with the same boxes in any order."""
    boxes = box_fingerprints(split.boxes, split.classes, split.ignored)
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(boxes)])
    return np.diff(sums[split.box_offsets])


def labelled_images(split: Split, names: Sequence[str], all_names: Sequence[str]) -> list[tuple[bytes, int]]:
    """Each image's hash and its labels' fingerprint, which compare across datasets whose classes are in `all_names`."""
    classes = renumber_labels(split.classes, names, all_names)
    return list(zip(split.hashes.tolist(), label_fingerprints(replace(split, classes=classes)).tolist(), strict=True))
