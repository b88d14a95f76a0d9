"""One YOLO or Darknet label file: a row an object, in fractions of the image."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from decimal import Decimal, localcontext

from rayolo.datasets.export.yolo import EXACT_DECIMALS
from rayolo.datasets.problems import Kind, Problem
from rayolo.ingest import limits
from rayolo.ingest.dataset import BadLabelsError, Box, LabelFile, Parser, label_lines
from rayolo.ingest.readers.long_rows import (
    Shape,
    Verdict,
    is_surely_pose,
    joined_length,
    pose_length,
    second_row_at,
    shape_of,
    verdict_on,
)
from rayolo.ingest.readers.shapes import Corners, around_points

# No overshoot is as large as this, and hardly any box in pixels is as small.
_SURELY_PIXELS = 2.0
_ROWS_TO_JUDGE_A_FOLDER = 10
_EXACT_ROW = re.compile(rf"[0-9]+( [01]\.[0-9]{{{EXACT_DECIMALS}}}){{4}}")
_RUN_TOGETHER = "rows seem to have run together here. Put each object on a line of its own"
_POSE_OR_POLYGON = (
    "this could be a polygon or a box with keypoints, and the dataset has rows like each. "
    "If they are keypoints, give `kpt_shape` in a data YAML"
)


def parse_rows(data: bytes) -> LabelFile:
    """Rows of `class x y width height`, or of a class and a polygon, either with one more number at the end."""
    return _parse(data, Verdict.POLYGONS)


def parse_keypoint_rows(data: bytes) -> LabelFile:
    """Rows of a pose dataset: what follows the box is not a polygon."""
    return _parse(data, Verdict.POSES)


def parse_joined_rows(data: bytes) -> LabelFile:
    return _parse(data, Verdict.JOINED_ROWS)


def parse_unclear_rows(data: bytes) -> LabelFile:
    return _parse(data, Verdict.UNCLEAR)


def reconsider_polygons(findings: Sequence[Problem]) -> dict[Parser, list[str]]:
    """The files to parse again, and how, because their folder or the dataset shows that they hold no polygons."""
    shapes: dict[str, Counter[str]] = defaultdict(Counter)
    files: dict[str, dict[str, None]] = defaultdict(dict)
    for finding in findings:
        if finding.kind == Kind.POLYGON:
            folder = finding.file.rpartition("/")[0]
            shapes[folder][finding.message] += 1
            files[folder][finding.file] = None
    overall = verdict_on(sum(shapes.values(), Counter()))
    parsers = {
        Verdict.POSES: parse_keypoint_rows,
        Verdict.JOINED_ROWS: parse_joined_rows,
        Verdict.UNCLEAR: parse_unclear_rows,
    }
    again: dict[Parser, list[str]] = defaultdict(list)
    for folder, counts in shapes.items():
        telling = counts.total() - counts[Shape.POLYGON_OR_POSE]
        if parser := parsers.get(verdict_on(counts) if telling >= _ROWS_TO_JUDGE_A_FOLDER else overall):
            again[parser] += files[folder]
    return again


def _parse(data: bytes, verdict: Verdict) -> LabelFile:
    labels = LabelFile([], [])
    for line, row in enumerate(label_lines(data), 1):
        if words := row.partition("#")[0].split():
            numbers = _numbers(words, line)
            if len(numbers) > 6:
                _add_long_row(words, numbers, line, labels, verdict)
            else:
                _add(numbers, line, labels)
                if len(row) > 4 * EXACT_DECIMALS and _EXACT_ROW.fullmatch(row):
                    labels.boxes[-1] = labels.boxes[-1]._replace(corners=_exact_corners(words))
    return labels


def _exact_corners(words: list[str]) -> Corners:
    """An export gives so many decimals for a corner that is too near 0 to be a difference of doubles."""
    x, y, width, height = map(Decimal, words[1:])
    with localcontext(prec=2 * EXACT_DECIMALS):
        return float(x - width / 2), float(y - height / 2), float(x + width / 2), float(y + height / 2)


def _numbers(words: list[str], line: int) -> list[float]:
    try:
        numbers = list(map(float, words))
    except ValueError:
        numbers = []
    if len(words) in (15, 16) and words[0][0].isalpha():
        raise BadLabelsError(line, "this looks like a row of KITTI's. Give the folder, with data.layout=kitti")
    if len(numbers) < 5 or not math.isfinite(sum(numbers)):
        raise BadLabelsError(
            line,
            "expected `class x y width height`, as numbers with a decimal point and spaces between, "
            f"but found {' '.join(words)[:60]!r}",
        )
    if not numbers[0].is_integer():
        raise BadLabelsError(line, f"the class is {words[0]}, not a whole number")
    return numbers


def _add_long_row(words: list[str], numbers: list[float], line: int, labels: LabelFile, verdict: Verdict) -> None:
    if verdict == Verdict.POSES or is_surely_pose(numbers):
        for start in range(0, len(words), pose_length(words, numbers)):
            labels.notes.append((Kind.KEYPOINTS, line, "a box with keypoints; the box is used"))
            _add(numbers[start : start + 5], line, labels)
        return
    length = joined_length(words, numbers)
    # A polygon has an odd number of words, and no coordinate above 1.
    if length and (verdict == Verdict.JOINED_ROWS or len(words) % 2 == 0 or max(numbers[length::length]) > 1):
        labels.notes.append((Kind.JOINED_ROWS, line, f"{len(words) // length} rows on one line; each is read"))
        for start in range(0, len(words), length):
            _add(numbers[start : start + length], line, labels)
        return
    shape = Shape.LIKE_ROWS if length else shape_of(words, numbers)
    if shape != Shape.LIKE_POSE and (second := second_row_at(words, numbers)):
        if numbers[second] <= 1:
            shape = Shape.LIKE_GLUED
        elif max(numbers[1:second]) <= _SURELY_PIXELS:
            raise BadLabelsError(line, _RUN_TOGETHER)
    if verdict == Verdict.JOINED_ROWS and shape == Shape.LIKE_GLUED:
        raise BadLabelsError(line, _RUN_TOGETHER)
    if verdict == Verdict.UNCLEAR and shape in (Shape.LIKE_POSE, Shape.POLYGON_OR_POSE):
        raise BadLabelsError(line, _POSE_OR_POLYGON)
    _add(numbers, line, labels)
    labels.notes.append((Kind.POLYGON, line, shape))


def _add(numbers: list[float], line: int, labels: LabelFile) -> None:
    """A class and a box or a polygon."""
    if len(labels.boxes) == limits.MAX_BOXES_PER_IMAGE:
        raise BadLabelsError(line, f"more than {limits.MAX_BOXES_PER_IMAGE:,} boxes in one image")
    class_id, *values = numbers
    if len(values) % 2:
        extra = values.pop()
        if not (0 <= extra <= 1 or extra.is_integer()):
            raise BadLabelsError(line, f"the last number, {extra:g}, is neither a confidence nor a track id")
        labels.notes.append((Kind.EXTRA_COLUMN, line, f"{extra:g} is taken for a confidence or track id; not used"))
    if max(values) > _SURELY_PIXELS:
        raise BadLabelsError(
            line,
            f"{max(values):g} is not between 0 and 1. Are the coordinates in pixels? "
            "Divide x and width by the image's width, and y and height by its height.",
            fatal=True,
        )
    if len(values) == 4:
        x, y, width, height = values
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    else:
        corners = around_points(values[::2], values[1::2])
    labels.boxes.append(Box(str(int(class_id)), corners, line))
