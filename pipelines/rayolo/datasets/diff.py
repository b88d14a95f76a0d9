"""What changed between two snapshots. An image is known by its content, so renaming it is no change."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rayolo.datasets.fingerprints import labelled_images
from rayolo.datasets.snapshot import Snapshot, open_snapshot
from rayolo.datasets.split import Split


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


class _Image(NamedTuple):
    path: str
    labels: frozenset[int]  # One fingerprint for each way in which its copies are labelled.


def diff_snapshots(old: Snapshot | str, new: Snapshot | str) -> Diff:
    """Snapshots or their ids. Classes are compared by name, and an image's boxes in any order."""
    old, new = (open_snapshot(side) if isinstance(side, str) else side for side in (old, new))
    classes = list(dict.fromkeys(old.classes + new.classes))
    before, after = _images(old, classes), _images(new, classes)
    whole = _changes(_joined(list(before.values())), _joined(list(after.values())))
    return Diff(
        **vars(whole),
        splits={name: _changes(before.get(name, {}), after.get(name, {})) for name in before | after},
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


def _images(snapshot: Snapshot, classes: Sequence[str]) -> dict[str, dict[bytes, _Image]]:
    splits: dict[str, dict[bytes, _Image]] = {}
    for name in snapshot.splits:
        split, images = snapshot.split(name), splits.setdefault(name, {})
        for index, (digest, labels) in enumerate(labelled_images(split, snapshot.classes, classes)):
            _add(images, digest, _Image(split.path(index), frozenset([labels])))
    return splits


def _joined(splits: Sequence[dict[bytes, _Image]]) -> dict[bytes, _Image]:
    images = dict(splits[0])
    for split in splits[1:]:
        for digest, image in split.items():
            _add(images, digest, image)
    return images


def _add(images: dict[bytes, _Image], digest: bytes, image: _Image) -> None:
    if (first := images.setdefault(digest, image)) is not image:
        images[digest] = _Image(first.path, first.labels | image.labels)


def _changes(old: dict[bytes, _Image], new: dict[bytes, _Image]) -> Changes:
    return Changes(
        added=sorted(new[digest].path for digest in new.keys() - old.keys()),
        removed=sorted(old[digest].path for digest in old.keys() - new.keys()),
        relabelled=sorted(
            new[digest].path for digest in new.keys() & old.keys() if new[digest].labels != old[digest].labels
        ),
    )
