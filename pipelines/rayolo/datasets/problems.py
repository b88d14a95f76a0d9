"""Everything that ingest can find wrong without refusing the dataset."""

from enum import StrEnum
from typing import NamedTuple


class Kind(StrEnum):
    UNREADABLE_IMAGE = "unreadable-image"
    MISSING_IMAGE = "missing-image"
    UNREADABLE_LABELS = "unreadable-labels"
    UNCLEAR_SIZE = "unclear-size"
    HELD = "held"
    UNLISTED_IMAGE = "unlisted-image"
    ORPHAN_LABELS = "orphan-labels"
    SHARED_LABELS = "shared-labels"
    MISSING_SPLIT = "missing-split"
    MISSING_LABELS = "missing-labels"
    EMPTY_LABELS = "empty-labels"
    NO_AREA = "no-area"
    DUPLICATE_BOX = "duplicate-box"
    CLIPPED = "clipped"
    POLYGON = "polygon"
    EXTRA_COLUMN = "extra-column"
    WRONG_SIZE = "wrong-size"
    ROTATED = "rotated"
    DUPLICATE_IMAGE = "duplicate-image"
    SHARED_IMAGE = "shared-image"
    LOOK_ALIKE = "look-alike"
    PLACEHOLDER_CLASS = "placeholder-class"
    UNNAMED_CLASSES = "unnamed-classes"
    DOUBTFUL_CLASSES = "doubtful-classes"


# Each of these costs an image, and counts towards `data.max_unusable`.
UNUSABLE = (Kind.UNREADABLE_IMAGE, Kind.MISSING_IMAGE, Kind.UNREADABLE_LABELS, Kind.UNCLEAR_SIZE)


class Problem(NamedTuple):
    kind: str
    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"{self.file}{f', line {self.line}' if self.line else ''}: {self.message}"
