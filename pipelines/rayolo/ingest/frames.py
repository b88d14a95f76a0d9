"""Which frame each image's boxes were drawn in: the upright image, the stored one, or one of another size."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rayolo.datasets.problems import Kind, Problem
from rayolo.datasets.split import Mask
from rayolo.ingest.dataset import Labels
from rayolo.ingest.packing import PackedImages
from yolo_core.images import ORIENTATIONS

_SLACK = 0.02  # of a side: a box that overshoots by less still fits the image
_AGREEMENT = 0.9
_TURNED = "the boxes are turned with it"
_MIXED = (
    "has an EXIF rotation, and some photos were labelled with theirs and some without, so the image is left out. "
    "Put each tool's images in a folder of their own, or set data.wrong_size=keep if these boxes are on upright images"
)


def move_to_upright(
    corners: NDArray[np.float64],
    paths: Sequence[str],
    labels: Labels,
    packed: PackedImages,
    choice: str,
    usable: Mask,
    problems: list[Problem],
) -> None:
    """Move pixel `corners` (m, 4) in place, and clear `usable` (n,) where the frame cannot be known."""
    assert labels.declared is not None
    sizes, declared, orientations = packed.images.sizes, labels.declared, packed.orientations
    labelled = usable & np.array([file is not None for file in labels.files], np.bool_)
    swaps = np.isin(orientations, [number for number, turn in ORIENTATIONS.items() if turn[0]])
    # Only a quarter turn of an oblong photo changes the size that a tool declares.
    telling = labelled & swaps & (sizes[:, 0] != sizes[:, 1]) & (declared > 0).all(axis=1)
    raw, wrong = telling & (declared == sizes[:, ::-1]).all(axis=1), (declared != sizes).any(axis=1)
    evidence = _Evidence(paths, raw, telling & ~wrong)
    wrong &= labelled & labels.declares_size
    silent = labelled & raw.any() & (orientations != 1) & ~telling & (np.diff(labels.offsets) > 0)
    for image in np.flatnonzero(wrong | silent).tolist():
        boxes, size = corners[labels.offsets[image] : labels.offsets[image + 1]], sizes[image]
        facts = f"is {size[0]}x{size[1]}, but declared as {declared[image, 0]:g}x{declared[image, 1]:g}"
        found = []
        if raw[image]:
            _turn(boxes, size, int(orientations[image]))
            found.append((Kind.ROTATED, f"{facts}: it was labelled without its EXIF rotation; {_TURNED}"))
        elif wrong[image]:
            kind, outcome = _rescale(boxes, declared[image], size, choice)
            found.append((kind, facts + outcome))
        if silent[image] and (ignored := evidence.ignored_exif(paths[image])):
            _turn(boxes, size, int(orientations[image]))
            found.append((Kind.ROTATED, f"has an EXIF rotation, which the labels of other photos ignore; {_TURNED}"))
        elif silent[image] and ignored is None and choice != "keep":
            found.append((Kind.UNCLEAR_SIZE, _MIXED))
        for kind, message in found:
            problems.append(Problem(kind, labels.files[image] or "", None, f"{paths[image]} {message}"))
            usable[image] &= kind != Kind.UNCLEAR_SIZE


class _Evidence:
    """Whether the labelling tool ignored EXIF, from the photos whose declared size shows it."""

    def __init__(self, paths: Sequence[str], raw: Mask, upright: Mask) -> None:
        self._overall = Counter({True: int(raw.sum()), False: int(upright.sum())})
        self._folders: dict[str, Counter[bool]] = defaultdict(Counter)
        for image in np.flatnonzero(raw | upright).tolist() if raw.any() else ():
            self._folders[paths[image].rpartition("/")[0]][bool(raw[image])] += 1

    def ignored_exif(self, path: str) -> bool | None:
        """By the photos in the same folder, or else by all. None if they disagree."""
        votes = self._folders.get(path.rpartition("/")[0], self._overall)
        ignored, count = votes.most_common(1)[0]
        return ignored if count >= _AGREEMENT * votes.total() else None


def _turn(boxes: NDArray[np.float64], size: NDArray[np.int32], orientation: int) -> None:
    swaps, mirror_x, mirror_y = ORIENTATIONS[orientation]
    if swaps:
        boxes[:] = boxes[:, [1, 0, 3, 2]]
    if mirror_x:
        boxes[:, [0, 2]] = size[0] - boxes[:, [2, 0]]
    if mirror_y:
        boxes[:, [1, 3]] = size[1] - boxes[:, [3, 1]]


def _rescale(
    boxes: NDArray[np.float64], declared: NDArray[np.float64], size: NDArray[np.int32], choice: str
) -> tuple[Kind, str]:
    """Decide whether the image was resized after labelling, or only its size field is wrong."""
    if choice == "auto" and len(boxes) and (declared > 0).all():
        reach = boxes[:, 2:].max(axis=0)
        fits_image, fits_declared = ((reach <= frame * (1 + _SLACK)).all() for frame in (size, declared))
        scales = size / declared
        resized = fits_declared and abs(scales[0] / scales[1] - 1) < _SLACK and abs(scales[0] - 1) > _SLACK
        if resized == fits_image:
            return Kind.UNCLEAR_SIZE, (
                ", so the image is left out. Set data.wrong_size=scale if it was resized after labelling, "
                "or data.wrong_size=keep if only the size field is wrong"
            )
        choice = "scale" if resized else "keep"
    if choice == "scale" and (declared > 0).all():
        boxes *= np.tile(size / declared, 2)
        return Kind.WRONG_SIZE, "; the boxes are scaled to the image"
    return Kind.WRONG_SIZE, "; the boxes are kept as written"
