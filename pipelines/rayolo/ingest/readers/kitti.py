"""KITTI's object labels: a text file for each image, with a class name and pixel corners in each row."""

import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from rayolo.config.class_map import IGNORE, tidy_name
from rayolo.config.data import DataSettings
from rayolo.datasets.problems import Kind, Problem
from rayolo.datasets.split_names import USUAL_SPLITS, split_of_folder, usual_split_name
from rayolo.ingest import limits
from rayolo.ingest.dataset import BadLabelsError, Box, Dataset, LabelFile, LabelFiles, Layout, label_lines
from rayolo.ingest.readers.pairing import pair, paired_dataset, splits_by_folder, unclaimed_labels
from rayolo.ingest.readers.sniffing import label_files
from rayolo.ingest.tree import Tree, images_among, with_suffix
from yolo_core.errors import InputError

_LEFT_CAMERA = re.compile(r"(?<![^/])(?:data_object_)?(image|label)_0?2/", re.IGNORECASE)
# Truncation, occlusion, angle and corners come first, then seven numbers in 3D, which tools may omit, and a score.
_FEWEST, _SCORED = 7, 15
_ROW = re.compile(rb"(?:[ \t]+-?[\d.]+){7}")


def _split_row(row: str) -> tuple[str, list[float]] | None:
    """The class, whose name may have spaces, and the numbers. None if it is no row of KITTI's."""
    words = row.split()
    start = max(1, len(words) - _SCORED)
    while start < len(words) and not any(map(str.isdigit, words[start])):
        start += 1
    try:
        values = [float(word) for word in words[start:]]
    except ValueError:
        return None
    is_sound = len(values) >= _FEWEST and values[1] in range(-1, 4) and math.isfinite(sum(values))
    # A number within the name is a column: of another format, or of a row that has run into this one.
    if not is_sound or any(word.lstrip("-").replace(".", "").isdigit() for word in words[1:start]):
        return None
    return tidy_name(" ".join(words[:start])), values


def _first_row(head: bytes) -> tuple[str, list[float]] | None:
    return _split_row(re.split("[\r\n]", head.decode("utf-8-sig", errors="ignore").strip(), maxsplit=1)[0])


def _is_prediction(head: bytes) -> bool:
    """Some tools give drawn boxes a score too, of 0 or 1."""
    row = _first_row(head)
    return row is not None and len(row[1]) == _SCORED and row[1][-1] not in (0, 1)


def _looks_like_kitti(head: bytes) -> bool:
    if not (row := _first_row(head)):
        return False
    name, values = row
    if name.replace(".", "").isdigit():  # As in a YOLO row, whose polygon or keypoints may be as many numbers.
        return len(values) >= _SCORED - 1 and abs(values[0]) <= 1 and min(values[5:7]) > 2
    return not name.endswith(":")  # Calibration files have such keys.


def _read(tree: Tree, files: list[str], _settings: DataSettings) -> Dataset:
    paths = tree.under("")
    # Under their usual names, so that the right camera's images and the masks do not pair.
    images, labels = ({_LEFT_CAMERA.sub(r"\1s/", path): path for path in each} for each in (images_among(paths), files))
    pairs = {images[image]: labels[label] for image, label in pair(tree, list(images), list(labels)).items()}
    if not pairs:
        raise InputError(f"No image in {tree.root} is named like {files[0]}. Give the folder that holds both.")
    strays = unclaimed_labels(tree, files, pairs, _ROW)
    served = set(map(posixpath.dirname, pairs.values()))
    output = label_files(tree, [file for file in strays if posixpath.dirname(file) not in served], _is_prediction)
    problems = [Problem(Kind.SPARE_LABELS, file, None, "has scores, as a model's output; not used") for file in output]
    strays = sorted(set(strays).difference(output))
    splits = splits_by_folder(tree, list(images.values()), pairs)
    splits = _divided(tree, paths, splits, problems) if list(splits) == ["train"] else splits
    dataset = paired_dataset(splits, pairs, LabelFiles(parse_kitti, [], in_pixels=True, declares_size=False), strays)
    dataset.problems += problems
    dataset.class_map = dict.fromkeys(("DontCare", "dontcare"), IGNORE)
    return dataset


def _divided(
    tree: Tree, paths: Sequence[str], splits: Mapping[str, list[str]], problems: list[Problem]
) -> dict[str, list[str]]:
    """By lists such as ImageSets/val.txt. An image that none of them names stays in `train`."""
    images = {_stem(image): image for image in splits["train"]}
    # The benchmark's test images have no labels, and the same numbers as others.
    has_test_folder = any(split_of_folder(posixpath.dirname(image)) == "test" for image in images_among(paths))
    listed = defaultdict(list)
    for path in with_suffix(paths, ".txt") if len(images) == len(splits["train"]) else ():
        name = usual_split_name(_stem(path))
        if name in USUAL_SPLITS and name != "trainval" and not (name == "test" and has_test_folder):
            for number, line in enumerate(tree.lines(path, limits.MAX_LIST_BYTES), 1):
                if image := images.get(line) or images.get(_stem(line.replace("\\", "/"))):
                    listed[name].append(image)
                elif line and name != "test":
                    problems.append(Problem(Kind.MISSING_IMAGE, path, number, f"there is no image {line}", name))
    taken = {image for members in listed.values() for image in members}
    listed["train"] += [image for image in splits["train"] if image not in taken]
    return {name: list(dict.fromkeys(members)) for name, members in listed.items()}


def _stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


def parse_kitti(data: bytes) -> LabelFile:
    labels = LabelFile([], [])
    for line, written in enumerate(label_lines(data), 1):
        if not written.strip():
            continue
        if len(labels.boxes) == limits.MAX_BOXES_PER_IMAGE:
            raise BadLabelsError(line, f"more than {limits.MAX_BOXES_PER_IMAGE:,} boxes in one image")
        if not (row := _split_row(written)):
            raise BadLabelsError(
                line,
                "expected KITTI's `type truncated occluded alpha left top right bottom` and seven more numbers, "
                f"with a decimal point and spaces between, but found {written[:60]!r}",
            )
        name, values = row
        if len(values) == _SCORED:
            labels.notes.append((Kind.EXTRA_COLUMN, line, f"{values[-1]:g} is taken for a confidence; not used"))
        labels.boxes.append(Box(name, (values[3], values[4], values[5], values[6]), line))
    return labels


LAYOUT = Layout(
    find_labels=lambda tree, paths: label_files(tree, with_suffix(paths, ".txt"), _looks_like_kitti),
    label_words="KITTI .txt files named like the images",
    read=_read,
)
