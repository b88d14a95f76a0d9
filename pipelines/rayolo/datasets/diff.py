"""What changed between two snapshots. An image is known by its content, so renaming it is no change."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from rayolo.datasets.fingerprints import labelled_images
from rayolo.datasets.snapshot import Snapshot, open_snapshot
from rayolo.datasets.split import Split

_Row = tuple[tuple[bytes, int], str]  # An image's hash and the fingerprint of its labels, and its path.


@dataclass(frozen=True)
class Changes:
    """Paths of images, each distinct image once."""

    added: list[str]
    removed: list[str]
    relabelled: list[str]

    def __len__(self) -> int:
        return len(self.added) + len(self.removed) + len(self.relabelled)


@dataclass(frozen=True)
class Diff(Changes):
    """The changes over all splits together. An image that moved between splits shows only in `splits`."""

    splits: dict[str, Changes]
    added_classes: list[str]
    removed_classes: list[str]


def diff_snapshots(old: Snapshot | str, new: Snapshot | str) -> Diff:
    """Return the images that were added, removed or relabelled. Classes are compared by name, and boxes in any order.

    Args:
        old: The earlier snapshot, or its id.
        new: The later snapshot, or its id.
    """
    old, new = (open_snapshot(each) if isinstance(each, str) else each for each in (old, new))
    classes = list(dict.fromkeys(old.classes + new.classes))
    before, after = ({name: _rows(each, name, classes) for name in each.splits} for each in (old, new))
    return Diff(
        **vars(_changes([*chain(*before.values())], [*chain(*after.values())])),
        splits={name: _changes(before.get(name, []), after.get(name, [])) for name in before | after},
        added_classes=classes[len(old.classes) :],
        removed_classes=[name for name in old.classes if name not in new.classes],
    )


def unchanged_images(
    split: Split, classes: Sequence[str], earlier: Split, earlier_classes: Sequence[str]
) -> NDArray[np.bool_]:
    """Which of `split`'s images are in `earlier` with the same labels."""
    names = [*classes, *earlier_classes]
    known = set(labelled_images(earlier, earlier_classes, names))
    return np.array([image in known for image in labelled_images(split, classes, names)])


def _rows(snapshot: Snapshot, name: str, classes: Sequence[str]) -> list[_Row]:
    split = snapshot.split(name)
    return [(image, split.path(row)) for row, image in enumerate(labelled_images(split, snapshot.classes, classes))]


def _changes(before: list[_Row], after: list[_Row]) -> Changes:
    """An image with copies shows under its first path, and is relabelled if any copy's labels are new or gone."""
    old, new = ({digest: path for (digest, _), path in reversed(rows)} for rows in (before, after))
    changed = {digest for digest, _ in {image for image, _ in before} ^ {image for image, _ in after}}
    return Changes(
        added=sorted(new[digest] for digest in changed - old.keys()),
        removed=sorted(old[digest] for digest in changed - new.keys()),
        relabelled=sorted(new[digest] for digest in changed & old.keys() & new.keys()),
    )
