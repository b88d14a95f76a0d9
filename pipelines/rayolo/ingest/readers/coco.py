"""COCO datasets: one or more JSON files, merged by class name."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from rayolo.config.data import DataSettings
from rayolo.datasets.problems import Kind, Problem
from rayolo.datasets.split import offsets_of
from rayolo.datasets.split_names import split_named_in, split_of_folder
from rayolo.ingest import limits
from rayolo.ingest.dataset import Dataset, Labels, Layout
from rayolo.ingest.readers.coco_file import CocoFile, parse_coco
from rayolo.ingest.readers.coco_images import ImageFinder
from rayolo.ingest.tree import Tree, images_among, with_suffix
from yolo_core.classes import class_positions
from yolo_core.errors import InputError

_HEAD_BYTES = 1 << 16
# A file with such a name is read even if it is empty or damaged, so that the fault is named.
_COCO_NAME = re.compile(r"(\.coco|(^|/)instances_[^/]*)\.json$")


def _find(tree: Tree, paths: list[str]) -> list[str]:
    """The JSON files that hold COCO boxes."""
    files = with_suffix(paths, ".json")
    stems = {image.rpartition(".")[0] for image in images_among(tree.files)} if files else set()
    files = [file for file in files if file[:-5] not in stems]  # Other tools write one beside each image.
    # COCO itself ships captions and keypoints beside the boxes.
    files = [file for file in files if not re.search("(^|/)(captions|person_keypoints|image_info)_[^/]*$", file)]
    return [file for file in files if _COCO_NAME.search(file) or _looks_like_coco(tree.head(file, _HEAD_BYTES))]


def _looks_like_coco(head: bytes) -> bool:
    keys = set(re.findall(rb"""["'](images|annotations|categories)["']\s*:\s*\[""", head))
    is_list = re.match(rb"[^\[{]*\[\s*\{", head)
    return not is_list and len(keys) >= (1 if len(head) >= _HEAD_BYTES // 2 or b"file_name" in head else 2)


def _read(tree: Tree, files: list[str], _settings: DataSettings) -> Dataset:
    finder = ImageFinder(tree, images_among(tree.under("")))
    merged = _Merged(tree)
    # Classes take their order from the training file, where there is one.
    for file in sorted(files, key=lambda file: _split_of(tree, file) != "train"):
        coco = parse_coco(tree.read(file, limits.MAX_COCO_BYTES), tree.show(file))
        split = _split_of(tree, file)
        found = finder.find(file, split, coco.file_names)
        if found and not any(found):
            raise InputError(
                f"None of the {len(found):,} images of {tree.show(file)}, such as {coco.file_names[0]}, "
                f"is in {tree.root}. Name the folder that holds both the images and this file."
            )
        merged.add(file, split, coco, found)
    return merged.dataset()


def _split_of(tree: Tree, file: str) -> str | None:
    folder, name = posixpath.split(file)
    return split_named_in(name) or split_of_folder(f"{tree.root.name}/{folder}")


class _Merged:
    """The files' images, end to end. An image that two splits list has a row, and labels, in each."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._images: list[str] = []
        self._files: list[str | None] = []
        self._rows: dict[str, dict[str, int]] = defaultdict(dict)  # split -> image -> row
        self._classes: list[str] = []
        self._placeholders: dict[str, str] = {}
        self._parts: list[CocoFile] = []
        self._problems: list[Problem] = []

    def add(self, file: str, split: str | None, coco: CocoFile, found: Sequence[str | None]) -> None:
        rows = np.full(len(found) + 1, -1)  # The last is for the annotations of no image.
        first_seen = []
        for number, image in enumerate(found):
            if image is None:
                self._note(Kind.MISSING_IMAGE, file, f"{coco.file_names[number]} is not there")
                continue
            name = split or split_of_folder(image.rpartition("/")[0]) or "train"
            row = rows[number] = self._rows[name].setdefault(image, len(self._images))
            if row == len(self._images):
                self._images.append(image)
                self._files.append(file)
                first_seen.append(number)
            elif (other := self._files[row]) and other != file:
                raise InputError(
                    f"{self._tree.show(other)} and {self._tree.show(file)} both label {image} for `{name}`. "
                    "Give the file to use as the source; several can be given."
                )
            else:
                self._note(Kind.DUPLICATE_IMAGE, file, f"{image} has two ids; boxes joined")
        for orphan in np.flatnonzero(coco.images < 0):
            self._note(
                Kind.ORPHAN_LABELS, file, f"annotation {orphan + 1} has an image_id that is not listed; not used"
            )
        self._classes = list(dict.fromkeys(self._classes + coco.class_names))
        self._placeholders |= dict.fromkeys(sorted(coco.placeholders), file)
        coco.images, coco.classes = rows[coco.images], class_positions(coco.class_names, self._classes)[coco.classes]
        coco.declared = coco.declared[first_seen]
        self._parts.append(coco)

    def _note(self, kind: Kind, file: str | None, message: str) -> None:
        self._problems.append(Problem(kind, file or "", None, message))

    def dataset(self) -> Dataset:
        images, classes, corners, crowd, declared = (
            np.concatenate([getattr(part, column) for part in self._parts])
            for column in ("images", "classes", "corners", "crowd", "declared")
        )
        self._parts.clear()
        order = np.argsort(images, kind="stable")[(images < 0).sum() :]
        counts = np.bincount(images[order], minlength=len(self._images))
        readable = np.ones(len(self._images), np.bool_)
        faults = {
            "has an annotation whose bbox is not four numbers": images[~np.isfinite(corners).all(axis=1)],
            f"has more than {limits.MAX_BOXES_PER_IMAGE:,} boxes": np.flatnonzero(counts > limits.MAX_BOXES_PER_IMAGE),
        }
        for fault, rows in faults.items():
            for row in np.intersect1d(rows, np.flatnonzero(readable)):
                readable[row] = False
                self._note(
                    Kind.UNREADABLE_LABELS, self._files[row], f"{self._images[row]} {fault}; the image is left out"
                )
        used = {self._classes[number] for number in np.flatnonzero(np.bincount(classes))}
        unused = {name: file for name, file in self._placeholders.items() if name not in used}
        for name, file in unused.items():
            self._note(Kind.PLACEHOLDER_CLASS, file, f"{name!r} is a placeholder; not a class")
        names = [name for name in self._classes if name not in unused]
        labels = Labels(
            class_names=names,
            files=self._files,
            readable=readable,
            declared=declared,
            offsets=offsets_of(counts),
            corners=corners[order],
            classes=class_positions(self._classes, names)[classes[order]],
            ignored=crowd[order],
            lines=np.zeros(len(order), np.int32),
        )
        splits = {name: list(rows.values()) for name, rows in self._rows.items()}
        return Dataset(self._images, splits, labels, self._problems)


LAYOUT = Layout(_find, "a COCO .json file", _read, source_endings=(".json",), source_words="a COCO .json")
