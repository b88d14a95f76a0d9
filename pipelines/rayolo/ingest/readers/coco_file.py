"""One COCO JSON file. Masks and other fields are skipped while parsing, so they cost no memory."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import msgspec
import numpy as np
from numpy.typing import NDArray

from rayolo.config.class_map import tidy_name
from yolo_core.errors import InputError

_Id = int | float | str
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


class _Category(msgspec.Struct):
    id: _Id
    name: str | int
    supercategory: str | int | None = None


class _Document(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] = msgspec.field(default_factory=list)  # A test set may have none.


@dataclass
class CocoFile:
    file_names: list[str]  # (n,)
    declared: NDArray[np.float64]  # (n, 2)
    class_names: list[str]  # In the order of their ids.
    placeholders: set[str]  # The classes that are only a heading or a background, should no box use them.
    images: NDArray[np.int64]  # (m,) into file_names; -1 if the file does not list the image
    classes: NDArray[np.int32]  # (m,)
    corners: NDArray[np.float64]  # (m, 4) NaN where there is no proper bbox
    crowd: NDArray[np.bool_]  # (m,)


def parse_coco(data: bytes, where: str) -> CocoFile:
    document = _decode(data, where)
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
    return CocoFile(
        file_names=[image.file_name.strip() for image in document.images],
        declared=np.array([(i.width or 0, i.height or 0) for i in document.images], np.float64).reshape(-1, 2),
        class_names=names,
        placeholders={name for name in names if name in headings or _BACKGROUND.fullmatch(name)},
        images=np.fromiter((image_numbers.get(a.image_id, -1) for a in annotations), np.int64, count),
        classes=classes,
        corners=corners,
        crowd=np.fromiter((bool(a.iscrowd) for a in annotations), np.bool_, count),
    )


def _decode(data: bytes, where: str) -> _Document:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(f"{where} is UTF-16 text. Save it as UTF-8.")
    start = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
    try:
        return msgspec.json.decode(memoryview(data)[start:], type=_Document, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{where} is not a COCO detection file: {error}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{where} is not UTF-8 text. Save it as UTF-8.") from error
    except RecursionError as error:
        raise InputError(f"{where} is nested too deeply to be a COCO file.") from error
    except msgspec.DecodeError as error:
        position = re.search(r"\(byte (\d+)\)", str(error))
        line = data.count(b"\n", 0, int(position[1]) if position else len(data)) + 1
        raise InputError(f"{where}, line {line}: {error}.") from error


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
