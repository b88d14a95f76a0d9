"""Holds out unbroken stretches of clips, and keeps training a few frames away from them."""

import numpy as np
from numpy.typing import NDArray

from rayolo.datasets.holdout.relations import Relations
from rayolo.datasets.holdout.sides import Side, Sides, Target
from rayolo.datasets.split import Mask

_MOST_STRETCHES, _WIDEST_GAP = 5, 10


def hold_out_stretches(sides: Sides, earlier: Sides, cut: Mask, relations: Relations, target: Target) -> None:
    """Move the share that is due to `VAL`, from the new frames of each clip whose images are `cut`."""
    order = np.flatnonzero(cut)[np.argsort(relations.positions[cut], kind="stable")]
    gaps, room, owed = _gaps(relations), target.most - np.count_nonzero(sides == Side.VAL), 0.5
    for rows in np.split(order, np.flatnonzero(np.diff(relations.groups[order])) + 1):
        new = earlier[rows] == Side.NEW
        if not new.any():
            continue
        frames = np.unique(relations.positions[rows], return_inverse=True)[1]
        known = np.zeros(frames[-1] + 1, np.int8)
        np.maximum.at(known, frames, earlier[rows])
        due, owed = divmod(owed + target.share * len(known), 1)  # Short clips take turns at giving up a frame.
        allowed = (np.count_nonzero(earlier[rows] == Side.VAL) + room) * len(known) / len(rows)
        added = rows[_stretches(known, int(min(due, allowed)), int(gaps[rows[0]]))[frames] & new]
        sides[added], room = Side.VAL, room - len(added)


def _gaps(relations: Relations) -> NDArray[np.int64]:
    """(n,) in frames: wider in a longer clip, which can spare them."""
    lengths = np.bincount(relations.groups)[relations.groups]
    return np.minimum(lengths // 100 + 1 + (lengths >= 40), _WIDEST_GAP)


def _stretches(known: Sides, wanted: int, gap: int) -> Mask:
    """Which frames of a clip to hold out, given the sides that some of them have."""
    held: Mask = known == Side.VAL
    edges = np.flatnonzero(np.diff(np.r_[False, known == Side.NEW, False])).reshape(-1, 2)
    for start, stop in edges.tolist():
        held[start:stop] = start > 0 and stop < len(known) and held[start - 1] and held[stop]
    if not len(edges):
        return held
    start, stop = edges[np.diff(edges).argmax()].tolist()
    start, stop = start + gap * (start > 0), stop - gap * (stop < len(known))
    wanted = min(wanted - int(held.sum()), stop - start)
    if wanted >= (2 * gap if known.any() else 1):  # A stretch in frames that were added must be worth its gaps.
        count = min(max(1, wanted // (5 * gap)), _MOST_STRETCHES)
        for part in range(count):
            end = start + (stop - start) * (part + 1) // count
            held[end - (wanted + part) // count : end] = True
    return held


def leave_gaps(sides: Sides, new: Mask, relations: Relations, target: Target) -> None:
    """Take new images off either side where they lie next to the other. Earlier images stay where they are."""
    gaps = _gaps(relations)
    earlier_training = (sides == Side.TRAIN) & ~new
    leaking = (sides == Side.VAL) & (relations.distances_to(earlier_training) <= gaps)
    sides[leaking & new] = Side.GAP
    # An image that has a neighbour in training already is not worth a gap.
    near = relations.distances_to((sides == Side.VAL) & ~leaking) <= gaps
    sides[near & new & (sides == Side.TRAIN)] = Side.GAP

    val, train, _ = relations.pairs_between(sides == Side.VAL, sides == Side.TRAIN)
    unordered = ~(relations.in_clip[train] & relations.in_clip[val])  # Between clips, the names know better.
    movable = np.where(new[train], train, val)[unordered & (new[train] | new[val])]
    nearest_first = movable[np.sort(np.unique(movable, return_index=True)[1])]
    if len(nearest_first) <= target.images:  # More are a fixed camera's, whose images no gap would set apart.
        sides[nearest_first[: int(target.images / 2)]] = Side.GAP
