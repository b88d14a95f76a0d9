"""Pascal VOC: an XML file for each image, and perhaps lists of the splits in ImageSets/Main."""

import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element

from rayolo.config.class_map import tidy_name
from rayolo.config.data import DataSettings
from rayolo.datasets.problems import Problem
from rayolo.datasets.split_names import usual_split_name
from rayolo.ingest import limits
from rayolo.ingest.dataset import BadLabelsError, Box, Dataset, LabelFile, LabelFiles, Layout
from rayolo.ingest.readers.pairing import key_of, pair, paired_dataset, paired_labels, unclaimed_labels, with_the_rest
from rayolo.ingest.readers.paths import find_by_name
from rayolo.ingest.readers.shapes import around_points, around_rotated
from rayolo.ingest.readers.xml_file import parse_xml
from rayolo.ingest.tree import Tree, fold, images_among, with_suffix
from rayolo.ingest.unread import ANY_IMAGE_SUFFIXES

_IMAGE_SET = re.compile(r"(.*/|)ImageSets/(?:Main/)?([^/]+)\.txt", re.IGNORECASE)
_CLASS_FLAG = re.compile(r"\s-?[01]$")
_VOC_START = re.compile(rb"<annotation[\s>]", re.IGNORECASE)
_FLAGS = {"1": True, "1.0": True, "true": True, "yes": True}
_FLAGS |= dict.fromkeys(("0", "0.0", "false", "no", "", "unspecified"), False)


def _read(tree: Tree, _labels: list[str], _settings: DataSettings) -> Dataset:
    paths = tree.under("")
    images, files = images_among(paths), with_suffix(paths, ".xml")
    pairs = pair(tree, images, files)
    problems: list[Problem] = []
    listed = _image_sets(tree, paths, images, pairs, problems)
    splits = with_the_rest(tree, listed, images, pairs)
    strays = unclaimed_labels(tree, files, pairs, _VOC_START)
    dataset = paired_dataset(splits, pairs, LabelFiles(parse_annotation, [], in_pixels=True), strays)
    dataset.problems += problems
    dataset.listed = set(listed)
    return dataset


def _image_sets(
    tree: Tree, paths: Sequence[str], images: Sequence[str], pairs: Mapping[str, str], problems: list[Problem]
) -> dict[str, list[str]]:
    sets = [match for path in with_suffix(paths, ".txt") if (match := _IMAGE_SET.fullmatch(path))]
    if not sets:
        return {}
    # A name leads to an image through its label file too, wherever that image is.
    by_key = {key_of(label): image for image, label in pairs.items()}
    by_key |= {key_of(image): image for image in images if image in pairs or key_of(image) not in by_key}
    by_key = {fold(key): image for key, image in by_key.items()} | by_key
    splits: dict[str, list[str]] = defaultdict(list)
    reported: set[str] = set()
    # trainval repeats train and val, which are the splits that lose a missing image.
    for match in sorted(sets, key=lambda match: usual_split_name(match[2]) not in ("train", "val", "test")):
        name = "train" if match[2] == "default" else usual_split_name(match[2])  # CVAT's name for "all".
        lines = [(n, line) for n, line in enumerate(tree.lines(match[0], limits.MAX_LIST_BYTES), 1) if line]
        flagged = all(_CLASS_FLAG.search(line) for _, line in lines)
        if flagged and "_" in name:
            continue  # A list for one class, such as cat_train.txt.
        found = {}
        for _, line in lines:
            written = line.replace("\\", "/")
            file = written if with_suffix([written], ".xml", *ANY_IMAGE_SUFFIXES) else f"{written}.jpg"
            files = [file, f"{name}/{file}", posixpath.basename(file)]
            files += [f"{_CLASS_FLAG.sub('', written).rstrip()}.jpg"] if flagged else []
            keys = [key_of(match[1] + path) for path in files]
            if image := next((by_key[k] for key in keys for k in (key, fold(key)) if k in by_key), None):
                found[line] = image
        if missing := [(n, line) for n, line in lines if line not in found and match[1] + line not in reported]:
            problems += find_by_name(tree, match[0], missing, found, (), name)
            reported.update(match[1] + line for _, line in missing if line not in found)
        splits[name] += [found[line] for _, line in lines if line in found]
    return splits


def parse_annotation(data: bytes) -> LabelFile:
    """Coordinates are taken as written, with the image's corner at 0."""
    root, lines = parse_xml(data, "object")
    if root.tag != "annotation":
        raise BadLabelsError(1, f"not a Pascal VOC file: it starts with <{root.tag}>, not <annotation>")
    objects = root.findall("object")
    if len(objects) != len(lines):
        raise BadLabelsError(None, "an <object> is not directly inside <annotation>")
    if stray := next((each.tag for each in root if each.tag != "object" and list(each.iter("bndbox"))), None):
        raise BadLabelsError(None, f"a <bndbox> is in <{stray:.40}>, and not in an <object>")
    boxes = [box for element, line in zip(objects, lines, strict=True) for box in _boxes(element, line)]
    if len(boxes) > limits.MAX_BOXES_PER_IMAGE:
        raise BadLabelsError(None, f"more than {limits.MAX_BOXES_PER_IMAGE:,} boxes in one image")
    width, height = (_number(root.findtext(f"size/{side}")) or 0 for side in ("width", "height"))
    return LabelFile(boxes, [], (width, height))


def _boxes(element: Element, line: int) -> list[Box]:
    """Ybat puts all boxes of a class into one <object>, and an empty one marks a background."""
    if not len(element) and not (element.text or "").strip():
        return []
    name = tidy_name(element.findtext("name") or "")
    frames = element.findall("bndbox") or element.findall("robndbox") or element.findall("polygon")
    if not name or not frames:
        raise BadLabelsError(line, "an <object> needs a <name> and a <bndbox>")
    difficult = (element.findtext("difficult") or "").strip().lower()
    if difficult not in _FLAGS:
        raise BadLabelsError(line, f"<difficult> must be 0 or 1, but is {difficult!r:.40}")
    if len(frames) > 1 and frames[0].tag == "polygon":
        raise BadLabelsError(line, "an <object> with more than one <polygon> needs a <bndbox>")
    rotation = _rotation(element)
    return [Box(name, _corners(frame, rotation, line), line, _FLAGS[difficult]) for frame in frames]


def _corners(frame: Element, rotation: float, line: int) -> tuple[float, float, float, float]:
    if frame.tag == "robndbox":  # roLabelImg's, in radians.
        x, y, width, height, angle = _numbers(frame, ("cx", "cy", "w", "h", "angle"), line)
        upright = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        return around_rotated(upright, math.degrees(angle % math.tau))
    if frame.tag == "polygon":  # Labelbox's: <x1>, <y1>, <x2> and so on.
        texts, points = {each.tag: each.text for each in frame}, range(1, max(len(frame) + 1, 4) // 2 + 1)
        xs, ys = ([_required(f"{axis}{n}", texts.get(f"{axis}{n}"), line) for n in points] for axis in "xy")
        return around_points(xs, ys)
    x1, y1, x2, y2 = _numbers(frame, ("xmin", "ymin", "xmax", "ymax"), line)
    return around_rotated((x1, y1, x2, y2), rotation)


def _rotation(element: Element) -> float:
    """CVAT writes a turned box as it was before the turn, and the degrees as an attribute."""
    for attributes in element.findall("attributes"):
        for attribute in attributes:
            if (attribute.findtext("name") or "").strip() == "rotation":
                return _number(attribute.findtext("value")) or 0
    return 0


def _numbers(frame: Element, tags: Sequence[str], line: int) -> list[float]:
    return [_required(tag, frame.findtext(tag), line) for tag in tags]


def _required(tag: str, text: str | None, line: int) -> float:
    if (value := _number(text)) is None:
        raise BadLabelsError(line, f"<{tag}> must be a number with a decimal point, but is {text!r:.40}")
    return value


def _number(text: str | None) -> float | None:
    try:
        value = float(text or "")
    except ValueError:
        return None
    return value if math.isfinite(value) else None


LAYOUT = Layout(
    find_labels=lambda tree, paths: paired_labels(tree, paths, with_suffix(paths, ".xml")),
    label_words="Pascal VOC .xml files named like the images",
    read=_read,
)
