"""What an ingest found: counts and sizes for each split and class, and every finding."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from rayolo.datasets.problems import NORMAL, Problem, findings_text, printable
from rayolo.datasets.split import Split
from rayolo.runtime.progress import say
from rayolo.runtime.storage.documents import DamagedDocument, Format, taking_apart
from rayolo.runtime.storage.location import Location
from yolo_core.classes import ANY_CLASS

REPORT = "report.json"
_FORMAT = Format("ingest-report", 1)
# COCO's bounds between small, medium and large boxes, in square pixels.
_AREA_BOUNDS = (32**2, 96**2)
_CLASS_COLUMNS = ("images", "boxes", "ignored", "small", "medium", "large")


@dataclass(frozen=True)
class Report:
    sources: list[str]
    splits: dict[str, dict[str, Any]]
    """For each split, what `describe_split` returns."""
    findings: list[Problem]
    """The problems, and what is normal but worth knowing, such as background images."""

    @property
    def problems(self) -> list[Problem]:
        return [finding for finding in self.findings if finding.kind not in NORMAL]

    @property
    def counts(self) -> dict[str, int]:
        """How many findings there are of each kind."""
        return dict(Counter(str(finding.kind) for finding in self.findings))

    def document(self) -> dict[str, Any]:
        return {"sources": self.sources, "splits": self.splits, "problems": [row._asdict() for row in self.findings]}

    def encode(self) -> bytes:
        return _FORMAT.encode(self.document())

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Report:
        findings = [Problem(**row) for row in document["problems"]]
        return cls(msgspec.convert(document["sources"], list[str]), document["splits"], findings)

    def text(self, examples: int | None = 3) -> str:
        """For people: the tables, then the findings."""
        parts = [_split_text(name, split) for name, split in self.splits.items()]
        return "\n\n".join([*parts, self.problems_text(examples)]).rstrip()

    def problems_text(self, examples: int | None = 3) -> str:
        return findings_text(self.findings, examples)


def read_report(snapshot_folder: Location) -> Report:
    try:
        with taking_apart(snapshot_folder / REPORT):
            return Report.from_document(_FORMAT.read(snapshot_folder / REPORT, dict))
    except FileNotFoundError:  # Its ingest was stopped between the manifest and the report.
        pass
    except DamagedDocument as error:
        say(f"{error} The snapshot can still be used, and the next ingest of its source writes the report again.")
    return Report([], {}, [])


def describe_split(split: Split, class_names: Sequence[str]) -> dict[str, Any]:
    total = len(class_names)
    of_a_class = split.classes != ANY_CLASS
    images = np.repeat(np.arange(len(split)), np.diff(split.box_offsets))[of_a_class]
    classes, boxes = split.classes[of_a_class], split.boxes[of_a_class]
    bands = np.digitize((boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1]), _AREA_BOUNDS)
    pairs = np.sort(images * total + classes)
    counted = (
        pairs[np.diff(pairs, prepend=-1) > 0] % total,
        classes,
        classes[split.ignored[of_a_class]],
        *(classes[bands == band] for band in range(3)),
    )
    counts = np.stack([np.bincount(each, minlength=total) for each in counted], axis=1)
    by_area = split.sizes[np.argsort(split.sizes.prod(axis=1))]
    sizes = by_area[[0, len(split) // 2, -1]].tolist()
    return {
        "images": len(split),
        "boxes": len(split.boxes),
        "ignored_regions": len(split.boxes) - len(boxes),
        "image_sizes": dict(zip(("smallest", "median", "largest"), sizes, strict=True)),
        "classes": {
            name: dict(zip(_CLASS_COLUMNS, row, strict=True))
            for name, row in zip(class_names, counts.tolist(), strict=True)
        },
    }


def _split_text(name: str, split: Mapping[str, Any]) -> str:
    sizes = ", ".join(f"{which} {w}x{h}" for which, (w, h) in split["image_sizes"].items())
    rows = [("class", _CLASS_COLUMNS)]
    rows += [(printable(label), row.values()) for label, row in split["classes"].items()]
    width = max(len(label) for label, _ in rows)
    lines = [f"  {label:<{width}}" + "".join(f"{v:>9}" for v in row) for label, row in rows]
    title = f"{printable(name)}: {split['images']:,} images ({sizes}), {split['boxes']:,} boxes"
    if regions := split.get("ignored_regions"):
        title += f", of which {regions:,} are ignored for every class"
    return "\n".join([title, *lines])
