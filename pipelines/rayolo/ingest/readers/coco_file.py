"""One COCO JSON file. Masks are decoded only where a box depends on them, so they cost little."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from rayolo.config.class_map import tidy_name
from rayolo.datasets.problems import Kind
from rayolo.ingest.readers.annotation_file import AnnotationFile, Note, faults_of
from rayolo.ingest.readers.coco_shapes import attributes_of, drawn_box, is_mask, segmentation_box
from rayolo.ingest.readers.json_file import decode_json
from yolo_core.errors import InputError

_Id = int | float | str
_ABSENT = msgspec.Raw()
_BACKGROUND = re.compile(r"_*background_*|n/a", re.IGNORECASE)


class _Image(msgspec.Struct, gc=False):
    id: _Id
    file_name: str
    width: float | None = None
    height: float | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: _Id
    category_id: _Id
    bbox: tuple[float, ...] | None = None
    iscrowd: bool | float | None = None
    segmentation: msgspec.Raw = _ABSENT
    attributes: msgspec.Raw = _ABSENT


class _Category(msgspec.Struct):
    id: _Id
    name: str | int
    supercategory: str | int | None = None


class _Document(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] = msgspec.field(default_factory=list)  # A test set may have none.
    info: Any = None


@dataclass
class CocoFile(AnnotationFile):
    crowd_masks: list[int] = field(default_factory=list)
    """The annotations that are marked as crowds and have a mask."""


def parse_coco(data: bytes, where: str) -> CocoFile:
    with faults_of(where):
        document = decode_json(data, _Document, "a COCO detection file")
    del data
    categories, annotations = document.categories, document.annotations
    if all(re.fullmatch(r"\d{1,40}(\.0)?", str(category.id)) for category in categories):
        categories.sort(key=lambda category: float(category.id))
    image_numbers = _numbered([image.id for image in document.images], "images", where)
    class_numbers = _numbered([category.id for category in categories], "categories", where)
    count = len(annotations)
    classes = np.fromiter((class_numbers.get(a.category_id, -1) for a in annotations), np.int32, count)
    if (classes < 0).any():
        first = int(classes.argmin())
        raise InputError(
            f"{where}: annotation {first + 1} has category_id {annotations[first].category_id!r}, "
            "which `categories` does not list. Are the ids counted from 0 in one and from 1 in the other?"
        )
    no_box = (np.nan,) * 4
    boxes = (a.bbox if a.bbox and len(a.bbox) == 4 else no_box for a in annotations)
    corners = np.fromiter(chain.from_iterable(boxes), np.float64, 4 * count).reshape(-1, 4)
    corners[:, 2:] += corners[:, :2]
    names = [tidy_name(str(category.name)) for category in categories]
    headings = {str(c.supercategory) for c in categories if c.supercategory != c.name}
    coco = CocoFile(
        file_names=[image.file_name.strip() for image in document.images],
        declared=np.array([(i.width or 0, i.height or 0) for i in document.images], np.float64).reshape(-1, 2),
        class_names=names,
        images=np.fromiter((image_numbers.get(a.image_id, -1) for a in annotations), np.int64, count),
        classes=classes,
        corners=corners,
        ignored=np.fromiter((bool(a.iscrowd) for a in annotations), np.bool_, count),
        lines=np.zeros(count, np.int32),
        orders_classes=True,
        placeholders={name for name in names if name in headings or _BACKGROUND.fullmatch(name)},
    )
    if isinstance(document.info, dict) and isinstance(split := document.info.get("rayolo_split"), str):
        # rayolo's own export has only real classes, and names its split exactly, unless the file was renamed since.
        coco.placeholders, coco.split = set(), split if where.endswith(f"/instances_{split}.json") else None
    _apply_shapes(coco, annotations)
    for image in np.unique(coco.images[~np.isfinite(corners).all(axis=1)]).tolist():
        if image >= 0:
            coco.notes.append(Note(Kind.UNREADABLE_LABELS, image, None, "an annotation's bbox is not four numbers"))
    for value, lost in Counter(annotations[n].image_id for n in np.flatnonzero(coco.images < 0)).items():
        message = f"`images` does not list the image_id {value!r:.40} of {lost:,} annotations; not used"
        coco.notes.append(Note(Kind.ORPHAN_LABELS, None, None, message))
    return coco


def _apply_shapes(coco: CocoFile, annotations: Sequence[_Annotation]) -> None:
    """Correct the boxes and crowd flags of which a segmentation or CVAT's attributes say more."""
    for number in np.flatnonzero(coco.ignored).tolist():
        if is_mask(annotations[number].segmentation):
            # CVAT sets iscrowd on every mask, and gives every shape the attribute `occluded`.
            coco.ignored[number] = "occluded" not in attributes_of(annotations[number].attributes)
            coco.crowd_masks.append(number)
    for number, annotation in enumerate(annotations):
        if annotation.attributes is not _ABSENT and annotation.bbox and len(annotation.bbox) == 4:
            x1, y1, x2, y2 = coco.corners[number].tolist()
            coco.corners[number] = drawn_box((x1, y1, x2, y2), annotation.attributes, annotation.segmentation)
    for number in np.flatnonzero(~(coco.corners[:, 2] > coco.corners[:, 0])).tolist():
        annotation, image = annotations[number], int(coco.images[number])
        if image >= 0 and not any(annotation.bbox or ()) and (box := segmentation_box(annotation.segmentation)):
            coco.corners[number] = box
            kind = Kind.MASK if is_mask(annotation.segmentation) else Kind.POLYGON
            coco.notes.append(Note(kind, image, None, f"annotation {number + 1} has no bbox; its {kind}'s is used"))


def _numbered(ids: Sequence[_Id], section: str, where: str) -> dict[_Id, int]:
    """id -> position. Tools mix 7 and "7" in one file, so each finds the other unless both are ids."""
    numbers: dict[_Id, int] = {}
    for number, value in enumerate(ids):
        if numbers.setdefault(value, number) != number:
            raise InputError(
                f"{where}: two `{section}` have the id {value!r}, so it is unclear which a box belongs to."
            )
    twins = [int(value) if isinstance(value, str) and re.fullmatch(r"\d{1,40}", value) else str(value) for value in ids]
    return {twin: number for number, twin in reversed(list(enumerate(twins)))} | numbers
