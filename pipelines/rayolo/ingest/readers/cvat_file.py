"""One XML file of CVAT's: shapes by image ("CVAT for images"), or tracks by frame number ("CVAT for video")."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder

from rayolo.datasets.problems import Kind
from rayolo.ingest.dataset import BadLabelsError
from rayolo.ingest.readers.annotation_file import Collector, finite, number_or_zero
from rayolo.ingest.readers.shapes import Corners, around_ellipse, around_points, around_rotated
from rayolo.ingest.readers.xml_file import walk_xml

_OUTLINES = {"polygon": Kind.POLYGON, "ellipse": Kind.POLYGON, "cuboid": Kind.POLYGON, "mask": Kind.MASK}
_NO_OBJECTS = ("tag", "points", "polyline", "skeleton")


class Shape(NamedTuple):
    tag: str
    label: str
    line: int
    corners: Corners | None = None
    fault: str = ""
    outside: bool = False
    """The object has left the picture."""
    group: str = ""

    def add_to(self, collector: Collector, image: int) -> None:
        if self.outside:
            return
        if self.fault:
            collector.fault(image, self.line, self.fault)
        elif self.corners is None:
            collector.note(Kind.NOT_A_BOX, image, self.line, f"<{self.tag}> {self.label!r} is no box; not used")
        else:
            collector.box(image, self.label, self.corners, self.line, group=self.group)
            if kind := _OUTLINES.get(self.tag):
                collector.note(kind, image, self.line, f"the bounding box of <{self.tag}> is used")


@dataclass
class CvatFile:
    collector: Collector = field(default_factory=Collector)
    """With the classes, and the shapes of every <image>."""
    tracks: dict[str, list[dict[int, Shape]]] = field(default_factory=lambda: defaultdict(list))
    """subset -> tracks, each frame -> shape"""
    meta: Element = field(default_factory=lambda: Element("meta"))


def parse_cvat(data: bytes) -> CvatFile:
    walker = _Walker()
    walk_xml(data, walker.start, walker.text, walker.end)
    return walker.file


class _Walker:
    """Only <meta> is kept as a tree, since the rest may be large."""

    def __init__(self) -> None:
        self.file = CvatFile()
        self._meta: TreeBuilder | None = None
        self._meta_depth = self._image = 0
        self._of_track: dict[str, str] = {}
        self._track: dict[int, Shape] = {}

    def start(self, tags: list[str], attributes: dict[str, str], line: int) -> None:
        if tags[0] != "annotations":
            advice = "For Pascal VOC, give the folder as the source"
            raise BadLabelsError(line, f"not a CVAT file: it starts with <{tags[0]}>, not <annotations>. {advice}")
        match tags[1:]:
            case ["meta", *_]:
                self._meta, self._meta_depth = self._meta or TreeBuilder(), self._meta_depth + 1
                self._meta.start(tags[-1], {})
            case ["image"]:
                if not (name := attributes.get("name", "").strip()):
                    raise BadLabelsError(line, "an <image> has no name")
                size = number_or_zero(attributes.get("width")), number_or_zero(attributes.get("height"))
                self._image = self.file.collector.image(name, attributes.get("subset", ""), size)
            case ["image", tag] if tag != "attribute":
                _shape(tag, attributes, line).add_to(self.file.collector, self._image)
            case ["track"]:
                self._of_track, self._track = attributes, {}
                self.file.tracks[attributes.get("subset", "")].append(self._track)
            case ["track", "track", *_]:
                pass  # The points of a skeleton, in older exports.
            case ["track", tag] if tag != "attribute":
                if not re.fullmatch("[0-9]{1,9}", frame := attributes.get("frame", "").strip()):
                    raise BadLabelsError(line, f"the frame of <{tag}> must be a whole number, but is {frame!r:.40}")
                shape = _shape(tag, self._of_track | attributes, line)
                if int(frame) not in self._track or not shape.outside:
                    self._track[int(frame)] = shape
            case [*_, "image" | "track" as tag]:
                raise BadLabelsError(line, f"<{tag}> is not directly inside <annotations>")

    def text(self, text: str) -> None:
        if self._meta:
            self._meta.data(text)

    def end(self, tag: str) -> None:
        if self._meta:
            self._meta.end(tag)
            self._meta_depth -= 1
            if not self._meta_depth:
                self.file.meta, self._meta = self._meta.close(), None
                # In the order, used or not, that CVAT's COCO and YOLO exports have too.
                for label in self.file.meta.iterfind(".//labels/label"):
                    name = label.findtext("name", "").strip()
                    if name and label.findtext("type", "").strip() not in _NO_OBJECTS:
                        self.file.collector.class_number(name)


def _shape(tag: str, attributes: Mapping[str, str], line: int) -> Shape:
    label = attributes.get("label", "")
    if attributes.get("outside", "").strip().lower() in ("1", "true"):
        return Shape(tag, label, line, outside=True)
    try:
        # Outlines with one label and group are the visible parts of one object, as in CVAT's COCO export.
        group = attributes.get("group_id", "").lstrip("0") if tag in ("polygon", "mask") else ""
        return Shape(tag, label, line, _corners(tag, attributes), group=group)
    except ValueError as error:
        return Shape(tag, label, line, fault=str(error))


def _corners(tag: str, attributes: Mapping[str, str]) -> Corners | None:
    def numbers(*keys: str) -> list[float]:
        return [finite(attributes.get(key), f"{key} of <{tag}>") for key in keys]

    degrees = numbers("rotation")[0] if attributes.get("rotation") else 0
    if tag == "box":
        x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
        return around_rotated((x1, y1, x2, y2), degrees)
    if tag == "ellipse":
        x, y, radius_x, radius_y = numbers("cx", "cy", "rx", "ry")
        return around_ellipse(x, y, radius_x, radius_y, degrees)
    if tag == "mask":
        x, y, width, height = numbers("left", "top", "width", "height")
        return x, y, x + width, y + height
    if tag == "polygon":
        points = [point.partition(",") for point in attributes.get("points", "").strip("; ").split(";")]
        xs, ys = ([finite(point[side], "each coordinate of <polygon>") for point in points] for side in (0, 2))
        return around_points(xs, ys)
    if tag == "cuboid" and "xtl1" in attributes:  # One in a point cloud has other keys.
        vertices = [corner + face for corner in ("tl", "bl", "tr", "br") for face in "12"]
        return around_points(*(numbers(*(axis + vertex for vertex in vertices)) for axis in "xy"))
    return None
