"""From a snapshot's splits to the images that train and those that validate. No image does both."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from rayolo.datasets.holdout.choice import choose_sides
from rayolo.datasets.holdout.records import earlier_sides, read_sides, record_of, write_sides
from rayolo.datasets.holdout.relations import find_relations, given_relations
from rayolo.datasets.holdout.sides import Side, Sides, Target
from rayolo.datasets.split import Hashes, Seen, Split, is_among
from rayolo.runtime.storage.location import Location
from yolo_core.errors import InputError

if TYPE_CHECKING:
    from rayolo.config.data import DataSettings

Holdout = tuple[Split, Split]
"""The images to train on, and those to validate on."""


def divide(
    names: tuple[str, str],
    read: Callable[[str], Split],
    settings: DataSettings,
    snapshot_folder: Location,
    parent: Holdout | None,
    tell: Callable[[str], None],
) -> Holdout:
    """From the splits with these names, which may be one. Images keep the sides that they have in `parent`.

    If most of one split is in the other too, they are no real splits, and the images that they share are divided.
    Otherwise those are leaks, and neither side keeps them: whichever side an image was on before its copy arrived,
    it does not reach the other.
    """
    train, val = map(cache(read), names)
    train_shared, val_shared = is_among(train.hashes, val.hashes), is_among(val.hashes, train.hashes)
    in_train, in_val = ~train_shared, ~val_shared
    notes: list[str] = []
    if 2 * val_shared.sum() > len(val) or 2 * train_shared.sum() > len(train):
        shared = val.where(val_shared)
        if settings.group_by == "none" and not settings.val_max:
            sides = _by_hash(shared.hashes, settings.val_share, not in_train.any(), not in_val.any())
        else:
            record = record_of(snapshot_folder, names, settings.val_share, settings.val_max, settings.group_by)
            sides, notes = _by_group(shared, settings, record, parent)
        held, left = (shared.hashes[sides == side] for side in (Side.VAL, Side.GAP))
        in_train |= ~is_among(train.hashes, np.concatenate([held, left]))
        in_val |= is_among(val.hashes, held)
    if not (in_train.all() and in_val.all()):
        cause = "There is no validation split" if val is train else f"The splits {' and '.join(names)} share images"
        counts = f"{cause}, so {in_train.sum():,} images are for training and {in_val.sum():,} for validation."
        tell(" ".join([counts, *notes]))
        train, val = train.where(in_train), val.where(in_val)
    return train, without_copies(val, train, tell)


def _by_hash(hashes: Hashes, share: float, needs_train: bool = True, needs_val: bool = True) -> Sides:
    """Each image by itself. A handful may all fall on one side; then one crosses, if the other needs it."""
    last = b"%08x" % int(share * 16**8) + b"f" * 24
    if needs_val and not (hashes <= last).any():
        last = np.unique(hashes)[0]
    elif needs_train and not (hashes > last).any():
        last = np.unique(hashes)[-2:][0]
    return np.where(hashes <= last, Side.VAL, Side.TRAIN).astype(np.int8)


def _by_group(
    images: Split, settings: DataSettings, record: Location, parent: Holdout | None
) -> tuple[Sides, list[str]]:
    """The sides, and what to say about them."""
    most, notes = settings.val_max or math.inf, []
    target = Target(min(settings.val_share * len(images), most), min(settings.val_share, most / len(images)), most)
    relations = None if settings.group_by == "auto" else given_relations(images, settings.group_by)
    if relations and not relations.groups.any() and len(images) > 1:
        notes.append("data.group_by puts all the images in one group, so they were grouped by their names and pixels.")
        relations = None

    def chosen(earlier: Sides) -> Sides:
        found = relations or find_relations(images, target.longest_clip, if_likely=True)
        # Images that were mostly held out, or all trained on, elsewhere are another dataset here.
        mostly_held = np.count_nonzero(earlier == Side.VAL) > max(0.5, 1.5 * settings.val_share) * len(images)
        for pins in (earlier, np.zeros_like(earlier))[int(mostly_held) :]:
            sides = choose_sides(images, found, pins, target)
            if Side.TRAIN in sides and Side.VAL in sides:
                return sides
        return _by_hash(images.hashes, settings.val_share)

    inherited = np.zeros(len(images), np.int8)
    if parent:
        inherited[is_among(images.hashes, parent[1].hashes)] = Side.VAL
        inherited[is_among(images.hashes, parent[0].hashes)] = Side.TRAIN
    sides = read_sides(record, images)
    if not sides.all():
        sides = chosen(np.where(inherited == Side.NEW, earlier_sides(record, images), inherited))
        write_sides(record, images, sides)
    elif ((inherited != Side.NEW) & (inherited != sides)).any():
        sides = chosen(inherited)
    return sides, notes + _described(sides, settings, target)


def _described(sides: Sides, settings: DataSettings, target: Target) -> list[str]:
    notes = [f"data.val_max allows {settings.val_max:,}."] if target.images == target.most else []
    if gaps := np.count_nonzero(sides == Side.GAP):
        notes.append(
            "Where clips or scenes are too few or too long to hold out whole, unbroken stretches are held out. The "
            f"gaps beside them leave {gaps:,} of the images on neither side."
        )
    return notes


def without_copies(held_out: Split, train: Split, tell: Callable[[str], None]) -> Split:
    """Without the training images, and their resized or recompressed copies, which would flatter a model."""
    seen = Seen.of(train).includes(held_out)
    if not seen.any():
        return held_out
    if seen.all():
        raise InputError(
            f"All {len(seen):,} held-out images are copies of training images, so no score would mean anything. "
            "Add other images, or hold out a share of the training images with --set data.val=train."
        )
    tell(f"{seen.sum():,} of {len(seen):,} held-out images are copies of training images, and are not scored.")
    return held_out.where(~seen)
