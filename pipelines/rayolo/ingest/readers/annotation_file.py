"""A file that holds the labels of many images, as columns."""

import math
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rayolo.config.class_map import tidy_name
from rayolo.datasets.problems import Kind
from rayolo.ingest.dataset import BadLabelsError
from rayolo.ingest.readers.shapes import Corners, around_all
from yolo_core.errors import InputError


class Note(NamedTuple):
    """A finding about the file or one of its images. `unreadable-labels` costs that image."""

    kind: Kind
    image: int | None
    line: int | None
    message: str


@dataclass
class AnnotationFile:
    file_names: list[str]  # (n,) as written
    declared: NDArray[np.float64]  # (n, 2) width, height; 0 if not given
    class_names: list[str]
    images: NDArray[np.int64]  # (m,) into file_names; -1 if the file does not list the image
    classes: NDArray[np.int32]  # (m,)
    corners: NDArray[np.float64]  # (m, 4)
    ignored: NDArray[np.bool_]  # (m,)
    lines: NDArray[np.int32]  # (m,) 0 where the format has no lines
    notes: list[Note] = field(default_factory=list)
    subsets: list[str] | None = None
    """(n,) the subset that the file puts each image in, or an empty string."""
    in_pixels: bool = True
    """False if the corners are fractions of the image."""
    declares_size: bool = True
    orders_classes: bool = False
    """Whether the order of `class_names` is the file's own. If not, they are sorted."""
    placeholders: set[str] = field(default_factory=set)
    """The classes that are only a heading or a background, should no box use them."""
    split: str | None = None
    """The split of all its images, where the file itself says so."""


class Collector:
    """Builds an `AnnotationFile` a box at a time."""

    def __init__(self) -> None:
        self.numbers: dict[tuple[str, str], int] = {}
        """(file name, subset) -> image"""
        self.notes: list[Note] = []
        self._declared: list[tuple[float, float]] = []
        self._class_numbers: dict[str, int] = {}
        self._faulty: set[int] = set()
        self._groups: dict[tuple[int, str, str], int] = {}  # image, class, group -> where its corners are
        self._corners, self._boxes = array("d"), array("i")

    def image(self, name: str, subset: str = "", size: tuple[float, float] = (0, 0)) -> int:
        number = self.numbers.setdefault((name, subset), len(self.numbers))
        if number == len(self._declared):
            self._declared.append(size)
        return number

    def class_number(self, name: str) -> int:
        return self._class_numbers.setdefault(tidy_name(name), len(self._class_numbers))

    def box(
        self, image: int, name: str, corners: Corners, line: int | None, ignored: bool = False, group: str = ""
    ) -> None:
        """Boxes of one class and `group` in an image become one."""
        end = len(self._corners)
        if not name.strip():
            self.fault(image, line, "a shape has no class")
        elif not math.isfinite(sum(corners)):
            self.fault(image, line, "a shape's coordinates are not finite numbers")
        elif group and (start := self._groups.setdefault((image, name, group), end)) != end:
            x1, y1, x2, y2 = self._corners[start : start + 4]
            self._corners[start : start + 4] = array("d", around_all([(x1, y1, x2, y2), corners]))
        else:
            self._corners.extend(corners)
            self._boxes.extend((image, self.class_number(name), ignored, line or 0))

    def note(self, kind: Kind, image: int | None, line: int | None, message: str) -> None:
        self.notes.append(Note(kind, image, line, message))

    def fault(self, image: int, line: int | None, message: str) -> None:
        """The image is left out, since with a box missing its object would be taught as background."""
        if image not in self._faulty:
            self._faulty.add(image)
            self.note(Kind.UNREADABLE_LABELS, image, line, message)

    def finish(self) -> AnnotationFile:
        images, classes, ignored, lines = np.array(self._boxes, np.int32).reshape(-1, 4).T
        return AnnotationFile(
            file_names=[name for name, _ in self.numbers],
            declared=np.array(self._declared, np.float64).reshape(-1, 2),
            class_names=list(self._class_numbers),
            images=images.astype(np.int64),
            classes=classes,
            corners=np.array(self._corners, np.float64).reshape(-1, 4),
            ignored=ignored.astype(np.bool_),
            lines=lines,
            notes=self.notes,
            subsets=[subset for _, subset in self.numbers],
        )


@contextmanager
def faults_of(where: str) -> Iterator[None]:
    """A fault in such a file as a whole ends the ingest."""
    try:
        yield
    except BadLabelsError as error:
        raise InputError(f"{where}{f', line {error.line}' if error.line else ''}: {error}.") from None


def finite(text: str | None, what: str) -> float:
    """Raises ValueError, in words for the user."""
    try:
        if math.isfinite(value := float(text or "")):
            return value
    except ValueError:
        pass
    raise ValueError(f"{what} must be a number with a decimal point, but is {text or ''!r:.40}")


def number_or_zero(text: str | None) -> float:
    try:
        return finite(text, "")
    except ValueError:
        return 0
