"""Pascal VOC: an XML file for each image, and perhaps lists of the splits in ImageSets/Main."""

import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from rayolo.config.class_map import tidy_name
from rayolo.config.data import DataSettings
from rayolo.datasets.problems import Kind, Problem
from rayolo.datasets.split_names import USUAL_SPLITS, usual_split_name
from rayolo.ingest import limits
from rayolo.ingest.dataset import BadLabelsError, Box, Dataset, LabelFile, LabelFiles, Layout
from rayolo.ingest.readers.pairing import key_of, pair, paired_dataset, paired_labels, splits_by_folder
from rayolo.ingest.readers.xml_file import parse_xml
from rayolo.ingest.tree import Tree, fold, images_among, with_suffix

_IMAGE_SET = re.compile(r"(.*/|)ImageSets/(?:Main/)?([^/]+)\.txt", re.IGNORECASE)
_FLAGS = {"1": True, "1.0": True, "true": True, "yes": True}
_FLAGS |= dict.fromkeys(("0", "0.0", "false", "no", "", "unspecified"), False)


def _read(tree: Tree, _labels: list[str], _settings: DataSettings) -> Dataset:
    paths = tree.under("")
    images, files = images_among(paths), with_suffix(paths, ".xml")
    pairs = pair(tree, images, files)
    problems: list[Problem] = []
    splits = _image_sets(tree, paths, images, problems) or splits_by_folder(tree, images, pairs)
    dataset = paired_dataset(splits, pairs, LabelFiles(parse_annotation, [], in_pixels=True), files)
    dataset.problems += problems
    return dataset


def _image_sets(
    tree: Tree, paths: Sequence[str], images: Sequence[str], problems: list[Problem]
) -> dict[str, list[str]]:
    sets = [match for path in with_suffix(paths, ".txt") if (match := _IMAGE_SET.fullmatch(path))]
    by_key = {key_of(image): image for image in images} if sets else {}
    by_key = {fold(key): image for key, image in by_key.items()} | by_key
    splits = defaultdict(list)
    missing: set[str] = set()
    for match in sets:
        name = "train" if match[2] == "default" else usual_split_name(match[2])  # CVAT's name for "all".
        lines = tree.lines(match[0], limits.MAX_LIST_BYTES)
        if name not in USUAL_SPLITS and all(re.search(r"\s-?[01]$", line) for line in lines if line):
            continue  # A list for one class, such as cat_train.txt.
        for number, line in enumerate(lines, 1):
            if line:
                written = line.replace("\\", "/")
                file = written if images_among([written]) else f"{written}.jpg"
                keys = [key_of(match[1] + path) for path in (file, f"{name}/{file}", posixpath.basename(file))]
                if image := next((by_key[k] for key in keys for k in (key, fold(key)) if k in by_key), None):
                    splits[name].append(image)
                elif keys[0] not in missing:  # trainval repeats train and val.
                    missing.add(keys[0])
                    problems.append(Problem(Kind.MISSING_IMAGE, match[0], number, f"there is no image {line}"))
    return splits


def parse_annotation(data: bytes) -> LabelFile:
    """Coordinates are taken as written, with the image's corner at 0."""
    root, lines = parse_xml(data, "object")
    if root.tag != "annotation":
        raise BadLabelsError(1, f"not a Pascal VOC file: it starts with <{root.tag}>, not <annotation>")
    objects = root.findall("object")
    if len(objects) != len(lines):
        raise BadLabelsError(None, "an <object> is not directly inside <annotation>")
    boxes = [_box(element, line) for element, line in zip(objects, lines, strict=True)]
    width, height = (_number(root.findtext(f"size/{side}")) or 0 for side in ("width", "height"))
    return LabelFile(boxes, [], (width, height))


def _box(element: Element, line: int) -> Box:
    name = tidy_name(element.findtext("name") or "")
    frames = element.findall("bndbox")
    if not name or len(frames) != 1:
        raise BadLabelsError(line, "an <object> needs a <name> and one <bndbox>")
    corners = []
    for tag in ("xmin", "ymin", "xmax", "ymax"):
        if (value := _number(text := frames[0].findtext(tag))) is None:
            raise BadLabelsError(line, f"<{tag}> must be a number with a decimal point, but is {text!r:.40}")
        corners.append(value)
    difficult = (element.findtext("difficult") or "").strip().lower()
    if difficult not in _FLAGS:
        raise BadLabelsError(line, f"<difficult> must be 0 or 1, but is {difficult!r:.40}")
    return Box(name, (corners[0], corners[1], corners[2], corners[3]), line, _FLAGS[difficult])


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
