"""Chooses the images to hold out: whole groups where there are enough, and otherwise stretches of frames."""

import math

import numpy as np
from numpy.typing import NDArray

from rayolo.datasets.holdout.phashes import Rows
from rayolo.datasets.holdout.relations import Relations
from rayolo.datasets.holdout.sides import Side, Sides, Target
from rayolo.datasets.holdout.stretches import hold_out_stretches, leave_gaps
from rayolo.datasets.split import Mask, Split

Counts = NDArray[np.int64]

_MOST_OF_A_CLASS = (1 / 3, 0.75)  # In a held-out group: by choice, and if too few groups are left otherwise.


def choose_sides(images: Split, relations: Relations, earlier: Sides, target: Target) -> Sides:
    """(n,) a side for every image, which is its earlier one if it has one."""
    groups = _joined(relations, earlier, target.images)

    def count(members: Mask) -> Counts:
        return np.bincount(groups[members], minlength=groups.max() + 1)

    sizes, trained, held = np.bincount(groups), count(earlier == Side.TRAIN), count(earlier == Side.VAL)
    order = np.lexsort((relations.positions, groups))
    is_clip = count(relations.in_clip) > 0
    # A lone image is drawn by the start of its hash, and a group by the end of its first image's.
    digits = images.hash_numbers[order[np.cumsum(sizes) - sizes]]
    draws = np.where(sizes == 1, digits[:, 0], digits[:, 1]) / 2.0**64

    fresh, whole = trained + held == 0, (held > 0) & (trained == 0)
    if sizes[whole].sum() > min(2 * target.images, target.most):
        whole &= ~is_clip  # Held-out clips that have grown this much are too dear to go without.
    cut = is_clip & np.where(fresh, sizes > target.longest_clip, (held > 0) & ~whole)
    taken = float(np.select([whole, cut], [sizes, np.maximum(held, target.share * sizes)], held).sum())
    labelled, richness = count(np.diff(images.box_offsets) > 0) > 0, _largest_class_shares(images, groups, sizes)
    # Training keeps the groups that a class depends on. It gives one up only where no clip can be cut instead.
    for most in (*_MOST_OF_A_CLASS, *([] if is_clip.any() else [math.inf])):
        free = fresh & ~cut & (richness < most)
        picked = _pick(free, sizes, draws, target, taken)
        if not (labelled & (picked | whole | cut)).any():
            picked = _pick(free & labelled, sizes, draws, target, taken)
        if enough := taken + sizes[picked].sum() >= target.images / 2:
            break
    whole |= picked
    if not enough:
        cut = is_clip & ~whole

    sides = np.where(earlier == Side.NEW, np.where(whole[groups], Side.VAL, Side.TRAIN), earlier).astype(np.int8)
    hold_out_stretches(sides, earlier, cut[groups], relations, target)
    leave_gaps(sides, earlier == Side.NEW, relations, target)
    return sides


def _joined(relations: Relations, earlier: Sides, largest: float) -> Rows:
    """The groups, joined where they look the same, nearest first, while they fit one side and `largest` images."""
    groups = relations.groups
    sizes, parents = np.bincount(groups).tolist(), list(range(groups.max() + 1))
    pins = sum(bit * (np.bincount(groups, earlier == side) > 0) for bit, side in ((1, Side.TRAIN), (2, Side.VAL)))
    pinned = np.asarray(pins).tolist()

    def root(group: int) -> int:
        while parents[group] != group:
            parents[group] = group = parents[parents[group]]
        return group

    first, second, distances = relations.pairs
    links = np.sort(np.stack([groups[first], groups[second]]), axis=0)[:, np.argsort(distances, kind="stable")]
    once = np.sort(np.unique(links[0] * len(sizes) + links[1], return_index=True)[1])
    for one, other in zip(*links[:, once].tolist(), strict=True):
        one, other = root(one), root(other)
        if one != other and sizes[one] + sizes[other] <= largest and pinned[one] | pinned[other] != 3:
            parents[other], sizes[one], pinned[one] = one, sizes[one] + sizes[other], pinned[one] | pinned[other]
    return np.unique(np.array(list(map(root, range(len(sizes)))))[groups], return_inverse=True)[1]


def _largest_class_shares(images: Split, groups: Rows, sizes: Counts) -> NDArray[np.float64]:
    """For each group of several images, its largest share of a class of which no other group has more."""
    objects = ~images.ignored
    owners = np.repeat(groups, np.diff(images.box_offsets))[objects]
    pairs, boxes = np.unique(images.classes[objects].astype(np.int64) * len(sizes) + owners, return_counts=True)
    classes, owners = np.divmod(pairs, len(sizes))
    by_boxes = np.argsort(-boxes, kind="stable")
    richest = by_boxes[np.unique(classes[by_boxes], return_index=True)[1]]
    shares = np.zeros(len(sizes))
    np.maximum.at(shares, owners[richest], boxes[richest] / np.bincount(classes, boxes)[classes[richest]])
    return np.where(sizes > 1, shares, 0)


def _pick(free: Mask, sizes: Counts, draws: NDArray[np.float64], target: Target, taken: float) -> Mask:
    """The `free` groups whose draw says so, which is the same in any company, unless that misses the target by much."""
    picked = free & (draws <= target.share)
    total, slack = taken + sizes[picked].sum(), max(0.3 * target.images, 2.5 * math.sqrt(target.images))
    if target.images / 2 <= total <= target.most and abs(total - target.images) <= slack and not picked.all():
        return picked
    picked[:] = False
    candidates = np.flatnonzero(free)[np.argsort(draws[free], kind="stable")]
    for group, size in zip(candidates.tolist(), sizes[candidates].tolist(), strict=True):
        if taken + size / 2 <= target.images and taken + size <= target.most:
            picked[group], taken = True, taken + size
    if not taken and len(candidates):
        picked[candidates[sizes[candidates].argmin()]] = True
    return picked
