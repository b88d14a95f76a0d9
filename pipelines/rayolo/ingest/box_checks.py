"""Brings boxes into the pixels of their upright images, and counts every one that is repaired or dropped."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rayolo.datasets.fingerprints import box_fingerprints
from rayolo.datasets.problems import Kind, Problem
from rayolo.datasets.split import Mask
from rayolo.ingest.dataset import Labels
from rayolo.ingest.frames import move_to_upright
from rayolo.ingest.packing import PackedImages
from yolo_core.errors import InputError

_ROUNDING = 0.05  # pixels of overshoot that come from printing few digits
# When this share of the boxes is this far outside, the columns mean something else.
_FAR_OUTSIDE, _FAR_SHARE, _FAR_LEAST = 0.1, 0.3, 5
_LEAST_TO_SHOW_SIZES = 10


class CheckedBoxes(NamedTuple):
    """Of m boxes in n images."""

    corners: NDArray[np.float32]  # (m, 4)
    kept: Mask  # (m,)
    lost: Mask  # (m,) dropped, though someone drew them
    usable: Mask  # (n,)
    emptied: Mask  # (n,) not usable, because every box was lost


def check_boxes(
    paths: Sequence[str], labels: Labels, packed: PackedImages, wrong_size: str, problems: list[Problem]
) -> CheckedBoxes:
    usable = labels.readable.copy()
    usable[list(packed.faults)] = False
    owners = np.repeat(np.arange(len(paths), dtype=np.int32), np.diff(labels.offsets))
    extents = np.tile(packed.images.sizes, 2)[owners]
    corners = labels.corners * extents if labels.declared is None else np.require(labels.corners, requirements="W")
    # Converters write a box of zeros, or of -1, for an image with no objects.
    drawn = _any_corner(corners > 0)

    def images_with(boxes: Mask) -> Mask:
        return np.bincount(owners[boxes], minlength=len(paths)) > 0

    def leave_out(images: Mask, kind: Kind, reason: str) -> None:
        usable[images] = False
        for image in np.flatnonzero(images).tolist():
            problems.append(Problem(kind, labels.files[image] or "", None, f"{paths[image]} {reason}; it is left out"))

    def found(kind: Kind, mask: Mask, outcome: str) -> Iterator[Problem]:
        for box in np.flatnonzero(mask).tolist():
            text = f"the box ({', '.join(f'{value:.6g}' for value in corners[box])}) in {paths[owners[box]]} {outcome}"
            yield Problem(kind, labels.files[owners[box]] or "", int(labels.lines[box]) or None, text)

    swapped = usable[owners] & ((corners[:, 2] < corners[:, 0]) | (corners[:, 3] < corners[:, 1]))
    if labels.declared is not None and _look_like_sizes(corners, extents, swapped, usable[owners]):
        raise InputError(
            f"{next(found(Kind.SWAPPED_CORNERS, swapped, 'ends before it starts'))}, as do {swapped.sum():,} boxes, "
            "and all would fit if their last two numbers were a width and a height. Write the second corner there."
        )
    problems += found(Kind.SWAPPED_CORNERS, swapped, "has a negative size; its corners are put in order")
    corners[swapped] = np.sort(corners[swapped].reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    if labels.declared is not None:
        fractions = usable & images_with(drawn) & ~images_with(_any_corner(corners > 1))
        fractions &= packed.images.sizes.max(axis=1) > 1
        if fractions.any() and not (usable & ~fractions & images_with(drawn)).any():
            first = next(found(Kind.NO_AREA, fractions[owners], "lies within one pixel"))
            raise InputError(f"{first}, as all do. COCO and VOC boxes are in pixels.")
        if fractions.any():
            fractions &= images_with(_any_corner(corners % 1 > 0))
        leave_out(fractions, Kind.UNREADABLE_LABELS, "has its boxes in fractions of the image, and not in pixels")
        move_to_upright(corners, paths, labels, packed, wrong_size, usable, problems)
    kept = usable[owners]
    clipped = np.clip(corners, 0, extents).astype(np.float32) + np.float32(0)  # The sum turns -0 into 0.
    moved = np.abs(corners - clipped, dtype=np.float32)
    far = kept & _any_corner(moved > _FAR_OUTSIDE * extents)
    if far.sum() >= max(_FAR_LEAST, _FAR_SHARE * kept.sum()):
        raise InputError(
            f"{next(found(Kind.CLIPPED, far, 'reaches far outside the image'))}, as do {far.sum():,} of {kept.sum():,} "
            "boxes. YOLO has a box's centre and size, COCO its top left corner and size, VOC two corners: are these so?"
        )
    flat = (clipped[:, 2] <= clipped[:, 0]) | (clipped[:, 3] <= clipped[:, 1])
    problems += found(Kind.NO_AREA, kept & flat, "has no area within the image; dropped")
    lost = kept & flat & drawn
    kept &= ~flat
    # A box with neither width nor height is a stray click, and no sign that the image shows an object.
    emptied = images_with(lost & (corners[:, :2] != corners[:, 2:]).any(axis=1)) & ~images_with(kept)
    leave_out(emptied, Kind.NO_BOX_LEFT, "has lost every box, and is not known to be background")
    repeated = kept & _repeats(box_fingerprints(clipped, labels.classes, labels.ignored, owners))
    problems += found(Kind.DUPLICATE_BOX, repeated, "is given twice; kept once")
    kept &= ~repeated
    problems += found(Kind.CLIPPED, kept & _any_corner(moved > _ROUNDING), "reaches outside the image; clipped")
    return CheckedBoxes(clipped, kept, lost, usable, emptied)


def _look_like_sizes(corners: NDArray[np.float64], extents: NDArray[np.int32], swapped: Mask, among: Mask) -> bool:
    """Whether the second corners are sizes, which putting corners in order would turn into boxes that nobody drew."""
    if not _FAR_SHARE * among.sum() <= swapped.sum() < among.sum():
        return False
    fits = (corners[:, 2:] > 0) & (corners[:, :2] + corners[:, 2:] <= extents[:, 2:] + 1)
    return bool(fits[among].all()) and len(np.unique(corners[swapped], axis=0)) >= _LEAST_TO_SHOW_SIZES


def _any_corner(flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """(m, 4) -> (m,), many times as fast as `any` along so short an axis."""
    return np.ascontiguousarray(flags).view(np.uint32).ravel().astype(np.bool_)


def _repeats(values: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Which values also occur earlier."""
    ordered = np.sort(values)
    suspects = np.flatnonzero(np.isin(values, ordered[1:][ordered[1:] == ordered[:-1]]))
    repeats = np.zeros(len(values), np.bool_)
    repeats[suspects] = True
    repeats[suspects[np.unique(values[suspects], return_index=True)[1]]] = False
    return repeats
