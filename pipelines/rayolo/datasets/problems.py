"""Everything that ingest can find in a dataset without refusing it, and how that is told to people."""

from collections import defaultdict
from collections.abc import Sequence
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
    UNPAIRED_LABELS = "unpaired-labels"
    UNLISTED_LABELS = "unlisted-labels"
    SPARE_LABELS = "spare-labels"
    SUBSET = "subset"
    UNUSED_SUBSET = "unused-subset"
    SHARED_LABELS = "shared-labels"
    MISSING_SPLIT = "missing-split"
    MISSING_LABELS = "missing-labels"
    EMPTY_LABELS = "empty-labels"
    NO_AREA = "no-area"
    NO_BOX_LEFT = "no-box-left"
    SWAPPED_CORNERS = "swapped-corners"
    DUPLICATE_BOX = "duplicate-box"
    CLIPPED = "clipped"
    POLYGON = "polygon"
    KEYPOINTS = "keypoints"
    JOINED_ROWS = "joined-rows"
    EXTRA_COLUMN = "extra-column"
    WRONG_SIZE = "wrong-size"
    ROTATED = "rotated"
    NOT_A_BOX = "not-a-box"
    MASK = "mask"
    EXTRA_PAGES = "extra-pages"
    EXTRA_BAND = "extra-band"
    RELATED_IMAGES = "related-images"
    DUPLICATE_IMAGE = "duplicate-image"
    SHARED_IMAGE = "shared-image"
    LOOK_ALIKE = "look-alike"
    PLACEHOLDER_CLASS = "placeholder-class"
    UNNAMED_CLASSES = "unnamed-classes"
    DOUBTFUL_CLASSES = "doubtful-classes"


# Sound datasets have these, so they are told as facts.
NORMAL: dict[str, str] = {
    Kind.EMPTY_LABELS: "Background images, labelled with no boxes",
    Kind.MISSING_LABELS: "Background images, with no label file",
    Kind.HELD: "Images that are waiting for their labels",
    Kind.POLYGON: "Polygons, read as their bounding boxes",
    Kind.KEYPOINTS: "Boxes whose keypoints are not used",
    Kind.MASK: "Masks, read as their bounding boxes",
    Kind.EXTRA_COLUMN: "Rows whose last number, a confidence or a track id, is not used",
    Kind.PLACEHOLDER_CLASS: "Unused COCO categories that are headings, and not classes",
}


class Problem(NamedTuple):
    kind: str
    file: str
    line: int | None
    message: str
    split: str | None = None
    """The split that loses by it, where that is not the split of an image that was found."""

    def __str__(self) -> str:
        return f"{self.file}{f', line {self.line}' if self.line else ''}: {self.message}"


def findings_text(findings: Sequence[Problem], examples: int | None = 3) -> str:
    """A line for each normal kind, then this many problems of each other kind. None lists every finding."""
    by_kind = defaultdict(list)
    for finding in findings:
        by_kind[finding.kind].append(finding)
    facts, problems = [], []
    for kind, found in by_kind.items():
        shown = [f"    {printable(str(finding))}" for finding in found[:examples]]
        if kind in NORMAL:
            facts += [f"{NORMAL[kind]}: {len(found):,}", *(shown if examples is None else [])]
        else:
            rest = len(found) - len(shown)
            problems += [f"  {kind}: {len(found):,}", *shown, *([f"    and {rest:,} more"] if rest else [])]
    count = sum(len(found) for kind, found in by_kind.items() if kind not in NORMAL)
    return "\n".join([*facts, f"Problems: {count:,}", *problems] if count else facts)


def printable(text: str) -> str:
    """Names come from the dataset, and must not steer the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
