"""Which images train and which validate. No image does both, and none moves as others arrive."""

from collections.abc import Callable
from functools import cache

import numpy as np

from rayolo.datasets.split import Hashes, Mask, Seen, Split, is_among
from yolo_core.errors import InputError


def hold_out(train: Hashes, val: Hashes, val_share: float) -> tuple[Mask, Mask]:
    """Which rows of each split to keep. To cut one split in two, give it as both.

    If most of one split is in the other too, they are no real splits, and each shared image goes to
    the side that its hash says. Otherwise the shared images are leaks, and neither side keeps them:
    whichever side an image was on before its copy arrived, it does not reach the other.
    """
    train_shared, val_shared = is_among(train, val), is_among(val, train)
    if 2 * val_shared.sum() <= len(val) and 2 * train_shared.sum() <= len(train):
        return ~train_shared, ~val_shared
    last = b"%08x" % int(val_share * 16**8) + b"f" * 24
    if val_shared.all() and not (val <= last).any():
        last = np.unique(val)[0]  # A handful of images may all fall on one side; then one crosses.
    elif train_shared.all() and not (train > last).any():
        last = np.unique(train)[-2:][0]
    return ~train_shared | (train > last), ~val_shared | (val <= last)


def divide(
    names: tuple[str, str], read: Callable[[str], Split], val_share: float, tell: Callable[[str], None]
) -> tuple[Split, Split]:
    """The images to train on and those to validate on, from the splits with these names, which may be one."""
    train, val = map(cache(read), names)
    in_train, in_val = hold_out(train.hashes, val.hashes, val_share)
    if not (in_train.all() and in_val.all()):
        cause = "There is no validation split" if val is train else f"The splits {' and '.join(names)} share images"
        tell(f"{cause}, so {in_train.sum():,} images are for training and {in_val.sum():,} for validation.")
        train, val = train.take(np.flatnonzero(in_train)), val.take(np.flatnonzero(in_val))
    return train, without_copies(val, train, tell)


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
    return held_out.take(np.flatnonzero(~seen))
