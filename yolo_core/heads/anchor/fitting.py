"""Checking a model's anchors against a dataset, and refitting or adding to them when they cover it badly."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

Anchors = tuple[tuple[tuple[float, float], ...], ...]
"""[level][anchor] (width, height), in pixels."""

MAX_ANCHORS_PER_LEVEL = 16
ENOUGH_COVERAGE = 0.98
_SIDE_RATIO_LIMIT = 4.0
_SMALLEST_SIDE = 2.0  # Augmentation drops anything smaller, so no anchor is spent on it.
_SAMPLE_SIZE = 20_000


def as_anchors(sizes: Iterable[Iterable[Iterable[float]]]) -> Anchors:
    """Nested lists or an array (levels, anchors, 2), in the immutable form that a config holds."""
    return tuple(tuple((float(width), float(height)) for width, height in level) for level in sizes)


def coverage(anchors: ArrayLike, box_sizes: ArrayLike) -> float:
    """The share of boxes (n, 2) with an anchor (..., 2) within a factor of 4 in both width and height."""
    return float(_covered(anchors, box_sizes).mean())


def _covered(anchors: ArrayLike, box_sizes: ArrayLike) -> NDArray[np.bool_]:
    log_sizes = np.log(box_sizes)
    covered = np.zeros(len(log_sizes), bool)
    for anchor in np.log(anchors).reshape(-1, 2):
        covered |= (np.abs(log_sizes - anchor) < np.log(_SIDE_RATIO_LIMIT)).all(1)
    return covered


def fit_anchors(anchors: Anchors, box_sizes: ArrayLike, seed: int) -> Anchors:
    """`anchors` if they cover 98% of the boxes or no better ones are found, and otherwise new ones.

    box_sizes: (n, 2) widths and heights, in pixels of the network's input.
    """
    sizes = _usable(box_sizes)
    if not len(sizes) or (before := coverage(anchors, sizes)) >= ENOUGH_COVERAGE:
        return anchors
    levels = len(anchors)
    fitted = _cluster(sizes, levels * len(anchors[0]), seed)
    if coverage(fitted, sizes) <= before:
        return anchors
    return as_anchors(fitted.reshape(levels, -1, 2))


def add_anchors(anchors: Anchors, box_sizes: ArrayLike, seed: int) -> Anchors:
    """As `fit_anchors`, for trained heads, whose outputs mean nothing beside other anchors.

    Those that there are stay as they are. A box that none covers takes the nearest, which can shrink to any size but
    grow only fourfold. If that leaves many boxes out of reach, each level gains one anchor that is fitted to them.
    """
    sizes = _usable(box_sizes)
    uncovered = sizes[~_covered(anchors, sizes)]
    growth = np.log(uncovered[:, None] / np.reshape(anchors, (-1, 2)))
    of_nearest = growth[np.arange(len(growth)), np.abs(growth).max(2).argmin(1)]
    missed = uncovered[(of_nearest >= np.log(_SIDE_RATIO_LIMIT)).any(1)]
    tolerated = (1 - ENOUGH_COVERAGE) * len(sizes)
    if len(missed) <= tolerated or len(anchors[0]) == MAX_ANCHORS_PER_LEVEL:
        return anchors
    added = _cluster(missed, len(anchors), seed)
    if _covered(added, missed).sum() <= tolerated:
        return anchors
    return as_anchors(np.concatenate([anchors, added[:, None]], 1))


def _usable(box_sizes: ArrayLike) -> NDArray[np.float32]:
    sizes = np.asarray(box_sizes, np.float32).reshape(-1, 2)
    return np.asarray(sizes[(sizes > _SMALLEST_SIDE).all(1)])


def _cluster(sizes: NDArray[np.float32], count: int, seed: int) -> NDArray[np.float64]:
    """`count` typical sizes (count, 2), smallest first: k-means on logarithms, since matching is by ratio."""
    import cv2  # Every reader of a job or a model file imports this module.

    random = np.random.default_rng(seed)
    # Training rescales every box. Doing the same here also spreads a dataset with few distinct sizes.
    sample = random.choice(sizes, _SAMPLE_SIZE) * random.uniform(0.5, 1.5, (_SAMPLE_SIZE, 1))
    cv2.setRNGSeed(int(random.integers(2**31)))
    stop = (cv2.TERM_CRITERIA_MAX_ITER + cv2.TERM_CRITERIA_EPS, 50, 1e-3)
    labels = np.zeros((_SAMPLE_SIZE, 1), np.int32)
    centres = cv2.kmeans(np.log(sample).astype(np.float32), count, labels, stop, 3, cv2.KMEANS_PP_CENTERS)[2]
    anchors = np.exp(np.asarray(centres, np.float64)).round(1)
    return anchors[np.argsort(anchors.prod(1))]
