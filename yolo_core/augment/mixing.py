"""MixUp and CutMix: two finished samples of one size become one. Both write into the first one's pixels."""

import math

import cv2
import numpy as np

from yolo_core.augment.sample import MIN_VISIBLE_SHARE, Sample, box_areas, clip_labels, still_visible


def mixup(first: Sample, second: Sample, first_share: float) -> Sample:
    cv2.addWeighted(first.image, first_share, second.image, 1 - first_share, 0, first.image)
    return Sample(first.image, np.concatenate([first.labels, second.labels]))


def draw_patch(size: int, rng: np.random.Generator) -> tuple[int, int, int, int]:
    half = size * math.sqrt(1 - rng.beta(1, 1)) / 2
    x, y = rng.uniform(0, size, 2).tolist()
    left, top, right, bottom = (min(size, max(0, round(edge))) for edge in (x - half, y - half, x + half, y + half))
    return left, top, right, bottom


def cutmix(first: Sample, second: Sample, patch: tuple[int, int, int, int]) -> Sample:
    left, top, right, bottom = patch
    first.image[top:bottom, left:right] = second.image[top:bottom, left:right]
    shown = box_areas(clip_labels(first.labels, patch)) < (1 - MIN_VISIBLE_SHARE) * box_areas(first.labels)
    pasted = still_visible(clip_labels(second.labels, patch), box_areas(second.labels))
    return Sample(first.image, np.concatenate([first.labels[shown], pasted]))
