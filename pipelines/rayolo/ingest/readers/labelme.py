"""LabelMe: a JSON file for each image."""

import base64
import math
import posixpath
import re
from contextlib import suppress

import msgspec

from rayolo.config.class_map import DROP, IGNORE, tidy_name
from rayolo.config.data import DataSettings
from rayolo.datasets.problems import Kind
from rayolo.ingest import limits
from rayolo.ingest.dataset import BadLabelsError, Box, Dataset, LabelFile, LabelFiles, Layout
from rayolo.ingest.readers.json_file import decode_json
from rayolo.ingest.readers.matching import name_of
from rayolo.ingest.readers.pairing import pair, paired_dataset, splits_by_folder, unclaimed_labels
from rayolo.ingest.readers.shapes import Corners, around_all, around_ellipse, around_points
from rayolo.ingest.readers.sniffing import label_files
from rayolo.ingest.tree import Tree, images_among, with_suffix
from yolo_core.errors import InputError

# The embedded image, or a colour's list of numbers, may come before the shapes.
_START = re.compile(rb'\A[^\[{]*\{(?:[^\[]|\[[\d\s,]*\])*?(?:"shapes"\s*:\s*\[|"image(?:Data|Path)"\s*:)')
_SPECIAL_CLASSES = {"__ignore__": IGNORE, "_background_": DROP}
# X-AnyLabeling writes this format too, and calls a turned rectangle `rotation`.
_POLYGONS = ("polygon", "oriented_rectangle", "rotation", "quadrilateral", "cuboid")
_NO_OBJECTS = ("point", "points", "line", "linestrip")


class _Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None
    difficult: bool | None = None


class _Document(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_width: float | None = None
    image_height: float | None = None


class _Picture(msgspec.Struct, rename="camel"):
    image_data: str | None = None


def _find(tree: Tree, paths: list[str]) -> list[str]:
    return label_files(tree, with_suffix(paths, ".json"), _START.search)


def _read(tree: Tree, files: list[str], _settings: DataSettings) -> Dataset:
    if tree.named:
        raise InputError(f"{tree.source} has LabelMe's labels for one image. Give the folder as the source.")
    images = images_among(tree.under(""))
    pairs = pair(tree, images, files)
    strays = unclaimed_labels(tree, files, pairs, _START)
    # The name comes first, since imagePath goes stale when both files are renamed.
    free = set(images) - pairs.keys()
    for file in strays:
        if free and (image := _image_named_in(tree, file)) in free:
            pairs[image] = file
            free.remove(image)
    names, claimed = set(map(name_of, images)), set(pairs.values())
    for file in strays:
        if file not in claimed and name_of(file) not in names and (image := _embed_image(tree, file)):
            pairs[image] = file
            images.append(image)
    if not pairs:
        raise InputError(
            f"No image in {tree.root} belongs to a LabelMe file such as {files[0]}. Give the folder that holds both."
        )
    labels = LabelFiles(parse_labelme, [], in_pixels=True, max_bytes=limits.MAX_LABELME_BYTES)
    dataset = paired_dataset(splits_by_folder(tree, images, pairs), pairs, labels, strays)
    dataset.class_map = dict(_SPECIAL_CLASSES)
    return dataset


def _image_named_in(tree: Tree, file: str) -> str:
    """imagePath is relative to the file. If it is another machine's, the image may be beside the file."""
    with suppress(BadLabelsError, InputError):
        written = (_decode(tree.read(file, limits.MAX_LABELME_BYTES)).image_path or "").replace("\\", "/")
        for path in (written, posixpath.basename(written)):
            if (image := posixpath.normpath(posixpath.join(posixpath.dirname(file), path))) in tree.files:
                return image
    return ""


def _embed_image(tree: Tree, file: str) -> str:
    """The path given to the image inside `file`, if it has one."""
    if tree.files[file][0] > limits.MAX_LABELME_BYTES or not (data := _embedded_image(tree.file(file).content.read())):
        return ""
    image = file.rpartition(".")[0] + (".png" if data.startswith(b"\x89PNG") else ".jpg")
    tree.embed(image, file, _embedded_image)
    return image


def _embedded_image(data: bytes) -> bytes:
    try:
        return base64.b64decode(decode_json(data, _Picture, "a LabelMe file").image_data or "")
    except (BadLabelsError, ValueError):
        return b""


def _decode(data: bytes) -> _Document:
    return decode_json(data, _Document, "a LabelMe file")


def parse_labelme(data: bytes) -> LabelFile:
    document = _decode(data)
    if len(document.shapes) > limits.MAX_BOXES_PER_IMAGE:
        raise BadLabelsError(None, f"more than {limits.MAX_BOXES_PER_IMAGE:,} boxes in one image")
    boxes: dict[object, Box] = {}
    notes: list[tuple[Kind, int | None, str]] = []
    for number, shape in enumerate(document.shapes, 1):
        name, kind = tidy_name(str(shape.label)), (shape.shape_type or "polygon").strip().lower()
        what = f"shape {number} ({kind!s:.40})"
        if kind in _NO_OBJECTS:
            notes.append((Kind.NOT_A_BOX, None, f"{what} is no box; not used"))
            continue
        if kind not in ("rectangle", "circle", "mask", *_POLYGONS):
            raise BadLabelsError(None, f"{what} has a shape_type that is not known")
        if not name or (corners := _corners(kind, shape.points)) is None:
            raise BadLabelsError(None, f"{what} needs a label and at least two points, all finite")
        if kind != "rectangle":
            notes.append((Kind.MASK if kind == "mask" else Kind.POLYGON, None, f"the bounding box of {what} is used"))
        # Outlines with one label and group are the visible parts of one object.
        key = (name, shape.group_id) if shape.group_id is not None and kind in ("polygon", "mask") else number
        corners = around_all([boxes[key].corners, corners]) if key in boxes else corners
        boxes[key] = Box(name, corners, 0, bool(shape.difficult))
    return LabelFile(list(boxes.values()), notes, (document.image_width or 0, document.image_height or 0))


def _corners(kind: str, points: list[tuple[float, float]]) -> Corners | None:
    if len(points) < 2 or not math.isfinite(sum(map(sum, points))):
        return None
    if kind == "circle":
        radius = math.dist(points[0], points[1])
        return around_ellipse(*points[0], radius, radius) if math.isfinite(radius) else None
    x1, y1, x2, y2 = around_points([x for x, _ in points], [y for _, y in points])
    # A mask's points are its first and last pixel.
    return (int(x1), int(y1), int(x2) + 1, int(y2) + 1) if kind == "mask" else (x1, y1, x2, y2)


LAYOUT = Layout(_find, "LabelMe .json files named like the images", _read, source_endings=(".json",))
