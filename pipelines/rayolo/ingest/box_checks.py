"""Brings boxes into the pixels of their upright images, and counts every one that is clipped or dropped."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from rayolo.datasets.fingerprints import box_fingerprints
from rayolo.datasets.problems import Kind, Problem
from rayolo.datasets.split import Mask
from rayolo.ingest.dataset import Labels
from rayolo.ingest.packing import PackedImages
from yolo_core.errors import InputError
from yolo_core.images import ORIENTATIONS

_ROUNDING = 0.05  # pixels of overshoot that come from printing few digits
_SLACK = 0.02  # of a side: a box that overshoots by less still fits the image
# When this share of the boxes is this far outside, the columns mean something else.
_FAR_OUTSIDE, _FAR_SHARE, _FAR_LEAST = 0.1, 0.3, 5


def check_boxes(
    paths: Sequence[str], labels: Labels, packed: PackedImages, wrong_size: str, problems: list[Problem]
) -> tuple[NDArray[np.float32], Mask, Mask]:
    """The corners (m, 4), which boxes are kept (m,), and which images are usable (n,)."""
    sizes = packed.images.sizes
    usable = labels.readable.copy()
    usable[list(packed.faults)] = False
    owners = np.repeat(np.arange(len(paths), dtype=np.int32), np.diff(labels.offsets))
    extents = np.tile(sizes, 2)[owners]
    if labels.declared is None:
        corners = labels.corners * extents
    else:
        corners = np.require(labels.corners, requirements="W")
        declaring = np.array([file is not None for file in labels.files], np.bool_) & labels.declares_size
        for image in np.flatnonzero(usable & declaring & (labels.declared != sizes).any(axis=1)).tolist():
            boxes = corners[labels.offsets[image] : labels.offsets[image + 1]]
            size, orientation = sizes[image], int(packed.orientations[image])
            kind, message = _reconcile(boxes, labels.declared[image], size, orientation, wrong_size)
            problems.append(Problem(kind, labels.files[image] or "", None, f"{paths[image]} {message}"))
            usable[image] = kind != Kind.UNCLEAR_SIZE
    kept = usable[owners]

    def found(kind: Kind, mask: Mask, outcome: str) -> Iterator[Problem]:
        for box in np.flatnonzero(mask).tolist():
            text = f"the box ({', '.join(f'{value:.6g}' for value in corners[box])}) in {paths[owners[box]]} {outcome}"
            yield Problem(kind, labels.files[owners[box]] or "", int(labels.lines[box]) or None, text)

    clipped = np.clip(corners, 0, extents).astype(np.float32) + np.float32(0)  # The sum turns -0 into 0.
    moved = np.abs(corners - clipped, dtype=np.float32)
    far = kept & _any_corner(moved > _FAR_OUTSIDE * extents)
    if far.sum() >= max(_FAR_LEAST, _FAR_SHARE * kept.sum()):
        raise InputError(
            f"{next(found(Kind.CLIPPED, far, 'reaches far outside the image'))}, as do {far.sum():,} of {kept.sum():,} "
            "boxes. YOLO has a box's centre and size, COCO its top left corner and size, VOC two corners: are these so?"
        )
    if labels.declared is not None and kept.any() and clipped[kept].max() <= 1 < extents.max():
        first = next(found(Kind.NO_AREA, kept, "lies within one pixel"))
        raise InputError(f"{first}, as all do. COCO and VOC boxes are in pixels.")
    flat = (clipped[:, 2] <= clipped[:, 0]) | (clipped[:, 3] <= clipped[:, 1])
    problems += found(Kind.NO_AREA, kept & flat, "has no area within the image; dropped")
    kept &= ~flat
    repeated = kept & _repeats(box_fingerprints(clipped, labels.classes, labels.ignored, owners))
    problems += found(Kind.DUPLICATE_BOX, repeated, "is given twice; kept once")
    kept &= ~repeated
    problems += found(Kind.CLIPPED, kept & _any_corner(moved > _ROUNDING), "reaches outside the image; clipped")
    return clipped, kept, usable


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


def _reconcile(
    boxes: NDArray[np.float64], declared: NDArray[np.float64], size: NDArray[np.int32], orientation: int, choice: str
) -> tuple[Kind, str]:
    """Decide which frame the boxes of an image with a wrong size field are in, and move them in place."""
    facts = f"is {size[0]}x{size[1]}, but declared as {declared[0]:g}x{declared[1]:g}"
    swaps, mirror_x, mirror_y = ORIENTATIONS[orientation]
    if swaps and (declared == size[::-1]).all():
        boxes[:] = boxes[:, [1, 0, 3, 2]]
        if mirror_x:
            boxes[:, [0, 2]] = size[0] - boxes[:, [2, 0]]
        if mirror_y:
            boxes[:, [1, 3]] = size[1] - boxes[:, [3, 1]]
        return Kind.ROTATED, f"{facts}: it was labelled without its EXIF rotation; the boxes are turned with it"
    if choice == "auto" and len(boxes) and (declared > 0).all():
        reach = boxes[:, 2:].max(axis=0)
        fits_image, fits_declared = ((reach <= frame * (1 + _SLACK)).all() for frame in (size, declared))
        scales = size / declared
        resized = fits_declared and abs(scales[0] / scales[1] - 1) < _SLACK and abs(scales[0] - 1) > _SLACK
        if resized == fits_image:
            return Kind.UNCLEAR_SIZE, (
                f"{facts}, so the image is left out. Set data.wrong_size=scale if it was resized after labelling, "
                "or data.wrong_size=keep if only the size field is wrong"
            )
        choice = "scale" if resized else "keep"
    if choice == "scale" and (declared > 0).all():
        boxes *= np.tile(size / declared, 2)
        return Kind.WRONG_SIZE, f"{facts}; the boxes are scaled to the image"
    return Kind.WRONG_SIZE, f"{facts}; the boxes are kept as written"
