"""Which images train and which validate. No image does both, and none moves as others arrive."""

import re
from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np

from rayolo.datasets.split import Hashes, Mask, Seen, Split, is_among
from yolo_core.errors import InputError

USUAL_SPLITS = ("train", "val", "test", "trainval")
_FILLER_WORDS = {"obj", "data", "dataset", "set", "split", "images", "img", "labels", "annotations", "coco"}
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}


def split_named_in(name: str) -> str | None:
    """The split that a file name such as `instances_Valid2017` speaks of."""
    found = {_SPLIT_WORDS[w] for w in re.findall("[a-z]+", name.lower()) if w in _SPLIT_WORDS}
    return found.pop() if len(found) == 1 else None


@lru_cache(maxsize=4096)
def split_of_folder(folder: str) -> str | None:
    """By the innermost folder named for a split: `val2017` and `obj_train_data` are, `test_tube` is not."""
    for part in reversed(folder.lower().split("/")):
        words = set(re.findall("[a-z]+", part)) - _FILLER_WORDS
        if len(words) == 1 and (split := _SPLIT_WORDS.get(words.pop())):
            return split
    return None


def usual_split_name(name: str) -> str:
    """`val` for `valid` or `Validation`, and so on; any other name as it is."""
    return _SPLIT_WORDS.get(name.lower(), name)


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
