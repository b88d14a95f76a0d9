"""Joins annotation files into one dataset, with their classes merged by name."""

import posixpath
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from rayolo.config.data import DataSettings
from rayolo.datasets.problems import Kind, Problem
from rayolo.datasets.split import offsets_of
from rayolo.ingest import limits
from rayolo.ingest.dataset import Dataset, Labels
from rayolo.ingest.readers.annotation_file import AnnotationFile
from rayolo.ingest.readers.file_splits import split_of_file, splits_of_images
from rayolo.ingest.readers.image_finder import ImageFinder, Match
from rayolo.ingest.readers.spare_files import spare_files
from rayolo.ingest.tree import Tree, images_among
from yolo_core.classes import class_positions
from yolo_core.errors import InputError


def join_files(
    tree: Tree, parsed: Mapping[str, AnnotationFile], settings: DataSettings, whole_folders: Sequence[str] = ()
) -> Dataset:
    """Changes `parsed` in place. An unlisted image beside a file of `whole_folders` is background."""
    finder, joined = ImageFinder(tree), _Joined(tree)
    splits = {file: part.split or split_of_file(tree, file) for file, part in parsed.items()}
    matches = {file: finder.find(file, splits[file], part.file_names, part.subsets) for file, part in parsed.items()}
    listing = [file for file in parsed if matches[file]]
    if listing and not any(match.image for file in listing for match in matches[file]):
        names = parsed[listing[0]].file_names
        raise InputError(
            f"None of the {len(names):,} images of {tree.show(listing[0])}, such as {names[0]}, was found in "
            f"{tree.root}. Name the folder that holds both the images and this file; addresses are not fetched."
        )
    image_splits = splits_of_images(parsed, matches, settings)
    spare = spare_files(parsed, matches, splits, image_splits)
    # Classes take their order from the training file, where there is one.
    for file in sorted(parsed, key=lambda file: splits[file] != "train"):
        if file in spare:
            joined.note(Kind.DUPLICATE_IMAGE, file, "other files have all of its images and boxes; not used")
        else:
            joined.add(file, parsed[file], matches[file], image_splits[file])
    joined.add_backgrounds({posixpath.dirname(file): splits[file] or "train" for file in whole_folders})
    return joined.dataset()


class _Joined:
    """The files' images, end to end. An image that two splits list has a row, and labels, in each."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._images: list[str] = []
        self._files: list[str | None] = []
        self._rows: dict[str, dict[str, int]] = defaultdict(dict)  # split -> image -> row
        self._unreadable: set[int] = set()
        self._classes: list[str] = []
        self._parts: dict[str, AnnotationFile] = {}
        self._problems: list[Problem] = []

    def add(self, file: str, part: AnnotationFile, matches: Sequence[Match], splits: Sequence[str]) -> None:
        rows = np.full(len(matches) + 1, -1)  # The last is for the boxes of no image.
        first_seen = []
        for number, ((image, _, absence), split) in enumerate(zip(matches, splits, strict=True)):
            if image is None:
                self._problems.append(Problem(Kind.MISSING_IMAGE, file, None, absence, split))
                continue
            row = rows[number] = self._rows[split].setdefault(image, len(self._images))
            if row == len(self._images):
                self._images.append(image)
                self._files.append(file)
                first_seen.append(number)
            elif (other := self._files[row]) and other != file:
                raise InputError(
                    f"{self._tree.show(other)} and {self._tree.show(file)} both label {image} for `{split}`. "
                    "Give the file to use as the source; several can be given."
                )
            else:
                self.note(Kind.DUPLICATE_IMAGE, file, f"{image} is listed twice; boxes joined")
        for kind, subject, line, message in part.notes:
            if subject is None:
                loser = next(iter(splits), "train") if kind == Kind.ORPHAN_LABELS else None
                self._problems.append(Problem(kind, file, line, message, loser))
            elif rows[subject] >= 0:
                self._note_on_image(kind, int(rows[subject]), line, message)
        self._classes = list(dict.fromkeys(self._classes + part.class_names))
        part.images, part.classes = rows[part.images], class_positions(part.class_names, self._classes)[part.classes]
        part.declared = part.declared[first_seen]
        self._parts[file] = part

    def add_backgrounds(self, splits: Mapping[str, str]) -> None:
        """`splits` is by folder."""
        listed = set(self._images)
        for image in images_among(self._tree.under("")) if splits else ():
            if image not in listed and (split := splits.get(posixpath.dirname(image))):
                self._rows[split][image] = len(self._images)
                self._images.append(image)
                self._files.append(None)

    def note(self, kind: Kind, file: str, message: str) -> None:
        self._problems.append(Problem(kind, file, None, message))

    def _note_on_image(self, kind: Kind, row: int, line: int | None, message: str) -> None:
        if kind == Kind.UNREADABLE_LABELS:
            if row in self._unreadable:
                return
            self._unreadable.add(row)
            message += "; the image is left out"
        self._problems.append(Problem(kind, self._files[row] or "", line, f"{self._images[row]}: {message}"))

    def dataset(self) -> Dataset:
        parts, in_pixels = list(self._parts.values()), self._in_pixels()
        images, classes, corners, ignored, lines, declared = (
            np.concatenate([getattr(part, column) for part in parts]) if len(parts) > 1 else getattr(parts[0], column)
            for column in ("images", "classes", "corners", "ignored", "lines", "declared")
        )
        order = np.argsort(images, kind="stable")[(images < 0).sum() :]
        counts = np.bincount(images[order], minlength=len(self._images))
        for row in np.flatnonzero(counts > limits.MAX_BOXES_PER_IMAGE).tolist():
            self._note_on_image(Kind.UNREADABLE_LABELS, row, None, f"more than {limits.MAX_BOXES_PER_IMAGE:,} boxes")
        readable = np.ones(len(self._images), np.bool_)
        readable[list(self._unreadable)] = False
        used, taught = (
            {self._classes[number] for number in np.flatnonzero(np.bincount(numbers))}
            for numbers in (classes, classes[~ignored])
        )
        names = self._class_names(used, taught)
        labels = Labels(
            class_names=names,
            files=self._files,
            readable=readable,
            declared=np.pad(declared, ((0, len(self._images) - len(declared)), (0, 0))) if in_pixels else None,
            offsets=offsets_of(counts),
            corners=corners[order],
            classes=class_positions(self._classes, names)[classes[order]],
            ignored=ignored[order],
            lines=lines[order],
            declares_size=any(part.declares_size for part in parts),
        )
        splits = {name: list(rows.values()) for name, rows in self._rows.items()}
        return Dataset(self._images, splits, labels, self._problems)

    def _in_pixels(self) -> bool:
        files = {part.in_pixels: file for file, part in self._parts.items() if len(part.corners)}
        if len(files) > 1:
            raise InputError(
                f"{self._tree.show(files[True])} is in pixels and {self._tree.show(files[False])} in fractions of the "
                "image. Give each as a source, to merge them."
            )
        return False not in files

    def _class_names(self, used: set[str], taught: set[str]) -> list[str]:
        parts = self._parts
        unused = {name: file for file in parts for name in sorted(parts[file].placeholders - used)}
        for name, file in unused.items():
            self.note(Kind.PLACEHOLDER_CLASS, file, f"{name!r} is a placeholder; not a class")
        for name in sorted(used - taught):
            message = f"every {name!r} is marked as a crowd or a group, so the class is neither taught nor scored"
            self.note(Kind.DOUBTFUL_CLASSES, next(iter(parts)), message)
        names = [name for name in self._classes if name not in unused]
        return names if any(part.orders_classes for part in parts.values()) else sorted(names)
