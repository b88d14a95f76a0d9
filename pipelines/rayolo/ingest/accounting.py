"""Counts the images and boxes that each split loses, and refuses a source past `data.max_unusable`."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rayolo.datasets.problems import Kind, Problem, findings_text, printable
from rayolo.datasets.split import Mask, offsets_of
from rayolo.ingest.box_checks import CheckedBoxes
from rayolo.ingest.dataset import Dataset, Labels
from rayolo.ingest.tree import Tree
from yolo_core.errors import InputError

# The cause of each kind of loss, and its fix.
_CAUSES: dict[str, str] = {
    Kind.UNREADABLE_IMAGE: "images that cannot be read. Repair or replace them",
    Kind.UNREADABLE_LABELS: "labels that cannot be read. Correct them",
    Kind.UNCLEAR_SIZE: "boxes that may have been drawn on the image at another size or rotation. Say which",
    Kind.MISSING_IMAGE: "images that are named but were not found. Add them, or correct the names",
    Kind.ORPHAN_LABELS: "labels without their image. Add the images, or remove the labels",
    Kind.UNPAIRED_LABELS: "labels that could not be paired with their images. Give each its image's path and name",
    Kind.UNLISTED_LABELS: (
        "labelled images that no split takes. Add them to a split or its list, move them away, "
        "or give the dataset's YAML or .data file as the source"
    ),
    Kind.NO_BOX_LEFT: "boxes with no area inside their images. Correct their coordinates",
}
# With a split, each of these stands for an image that the dataset lacks.
_ABSENT = (Kind.MISSING_IMAGE, Kind.ORPHAN_LABELS, Kind.UNPAIRED_LABELS, Kind.UNLISTED_LABELS)
# So few are a slip of the hand and no sign of a fault, though in a tiny dataset they are a large share.
_SLIPS_OF_IMAGES, _SLIPS_OF_BOXES = 1, 2


class _Loss(NamedTuple):
    split: str
    lost: int
    total: int


def check_losses(
    tree: Tree, dataset: Dataset, labels: Labels, limit: float, uncounted: Mask, boxes: CheckedBoxes | None = None
) -> None:
    """`uncounted` (n,) are the images that count neither way. Without `boxes`, no image has been decoded yet."""
    usable = labels.readable if boxes is None else boxes.usable
    emptied = np.zeros_like(usable) if boxes is None else boxes.emptied
    absent = [problem for problem in dataset.problems if problem.split and problem.kind in _ABSENT]
    unusable = ~usable & ~uncounted
    orphans = [problem for problem in absent if problem.kind == Kind.ORPHAN_LABELS]
    if limit and len(orphans) + emptied.sum() <= _SLIPS_OF_IMAGES:
        absent = [
            problem for problem in absent if problem.kind != Kind.ORPHAN_LABELS or problem.split not in dataset.splits
        ]
        unusable &= ~emptied | ~usable.any()
    gone = Counter(str(problem.split) for problem in absent)
    losses = []
    for name in dict.fromkeys([*dataset.splits, *gone]):
        rows = dataset.splits.get(name, [])
        lost = int(unusable[rows].sum()) + gone[name]
        losses.append(_Loss(name, lost, lost + int(usable[rows].sum())))
    if worst := _worst(losses, limit if usable.any() else 0):
        rows = [row for row in dataset.splits.get(worst.split, []) if unusable[row]]
        faults = _about(dataset, labels, rows, list(_CAUSES)) + [each for each in absent if each.split == worst.split]
        raise _refusal(tree, worst, "images", limit, faults)
    if boxes is not None and boxes.lost.sum() > (_SLIPS_OF_BOXES if limit else 0):
        dropped, kept = (np.diff(offsets_of(mask)[labels.offsets]) for mask in (boxes.lost, boxes.kept))
        losses = [
            _Loss(name, int(dropped[rows].sum()), int((dropped + kept)[rows].sum()))
            for name, rows in dataset.splits.items()
        ]
        if worst := _worst(losses, limit):
            raise _refusal(
                tree, worst, "boxes", limit, _about(dataset, labels, dataset.splits[worst.split], [Kind.NO_AREA])
            )


def _worst(losses: Sequence[_Loss], limit: float) -> _Loss | None:
    past = [loss for loss in losses if loss.lost and loss.lost / loss.total > limit]
    return max(past, key=lambda loss: loss.lost, default=None)


def _about(dataset: Dataset, labels: Labels, rows: Sequence[int], kinds: Sequence[str]) -> list[Problem]:
    """The problems of these kinds that name one of these images, or its label file."""
    files = {file for row in rows for file in (dataset.images[row], labels.files[row])}
    found = [problem for problem in dataset.problems if problem.file in files and problem.kind in kinds]
    return [problem for problem in found if problem.kind not in (Kind.MISSING_IMAGE, Kind.ORPHAN_LABELS)]


def _refusal(tree: Tree, loss: _Loss, what: str, limit: float, faults: Sequence[Problem]) -> InputError:
    by_kind = defaultdict(list)
    for fault in faults:
        by_kind[fault.kind].append(fault)
    ranked = sorted(by_kind, key=lambda kind: -len(by_kind[kind]))
    main = Kind.NO_BOX_LEFT if what == "boxes" else next(iter(ranked), Kind.UNREADABLE_LABELS)
    return InputError(
        f"{tree.source}: in `{printable(loss.split)}`, {loss.lost:,} of {loss.total:,} {what} are unusable, and "
        f"data.max_unusable allows {100 * limit:g}%. The main cause is {_CAUSES[main]}, or raise the limit to go on "
        f"without them.\n{findings_text([fault for kind in ranked for fault in by_kind[kind]], examples=10)}"
    )
