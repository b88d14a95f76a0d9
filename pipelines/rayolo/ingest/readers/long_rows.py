"""What a YOLO row of over five numbers is: a polygon, a box with keypoints, or rows that lost their line breaks."""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum

_EDGE_SLACK = 0.05  # of the image
_KEYPOINT_SLACK = 0.1  # of the box
_KEYPOINTS_INSIDE = 0.8
_STEPS = 0.4  # of the box
_LEAST_ROW = 5

Point = tuple[float, float]


class Shape(StrEnum):
    """What one row shows of itself. Each is also the finding, where the other rows make it a polygon."""

    POLYGON = "a polygon; its bounding box is used"
    POLYGON_OR_POSE = "a polygon, though a box with keypoints would fit too; its bounding box is used"
    LIKE_POSE = "like a box with keypoints, but a polygon as the other rows are; its bounding box is used"
    LIKE_ROWS = "like several rows in one, but a polygon as the other rows are; its bounding box is used"
    LIKE_GLUED = "like rows with no space between, but a polygon as the other rows are; its bounding box is used"


class Verdict(StrEnum):
    POLYGONS = "polygons"
    POSES = "poses"
    JOINED_ROWS = "joined rows"
    UNCLEAR = "unclear"


def verdict_on(shapes: Counter[str]) -> Verdict:
    """A dataset's long rows come from one tool, so the plain ones decide the others."""
    polygons, poses = shapes[Shape.POLYGON], shapes[Shape.LIKE_POSE]
    if poses > polygons and poses >= 0.05 * shapes[Shape.POLYGON_OR_POSE]:
        sure = poses >= 4 * polygons and poses >= 0.2 * shapes[Shape.POLYGON_OR_POSE]
        return Verdict.POSES if sure else Verdict.UNCLEAR
    if shapes[Shape.LIKE_ROWS] + shapes[Shape.LIKE_GLUED] > polygons + shapes[Shape.POLYGON_OR_POSE]:
        return Verdict.JOINED_ROWS
    return Verdict.POLYGONS


def shape_of(words: Sequence[str], numbers: Sequence[float]) -> Shape:
    """Of a row that could be a polygon. `numbers` are its `words`, class first."""
    if not _is_box(numbers[1:5]) or (_starts_smoothly(numbers) and not _has_visibility(numbers)):
        return Shape.POLYGON
    if _is_glued(words, numbers):
        return Shape.LIKE_GLUED
    box, rest = numbers[1:5], numbers[5:]
    if len(rest) % 3 == 0 and all(0 <= value <= 1 or value == 2 for value in rest[2::3]):
        flags = len(rest) > 3 and _has_visibility(numbers)
        if flags or _hold(box, list(zip(rest[::3], rest[1::3], strict=True))):
            if flags or len(rest) % 2:
                return Shape.LIKE_POSE
            return Shape.LIKE_POSE if _is_no_outline(numbers) else Shape.POLYGON_OR_POSE
    if len(rest) % 2 or _is_parallelogram(numbers[1:]) or not _hold(box, _points(rest)):
        return Shape.POLYGON
    return Shape.LIKE_POSE if _is_no_outline(numbers) else Shape.POLYGON_OR_POSE


def is_surely_pose(numbers: Sequence[float]) -> bool:
    """A visibility of 2 cannot be a coordinate. As a row's last number it could be a track id."""
    return _has_visibility(numbers) and 2 in numbers[7:-1:3]


def pose_length(words: Sequence[str], numbers: Sequence[float]) -> int:
    """Of each pose in the row. Several are as long as each other, and have at least one keypoint."""
    counts = [] if _has_visibility(numbers) else range(len(words) // 7, 1, -1)
    return joined_length(words, numbers, [len(words) // n for n in counts if len(words) % n == 0]) or len(words)


def joined_length(words: Sequence[str], numbers: Sequence[float], lengths: Sequence[int] = (5, 6)) -> int:
    """The one of `lengths` that cuts the row into several, each a class and a box; else 0."""
    for length in lengths:
        if len(words) % length or length == len(words) or not numbers[length].is_integer():
            continue
        if all(_starts_row(words, numbers, start) for start in range(length, len(words), length)):
            return length
    return 0


def second_row_at(words: Sequence[str], numbers: Sequence[float]) -> int:
    """Where a class stands in the place of a coordinate, as after a polygon with no line break; else 0."""
    if not any(map(float.is_integer, numbers[_LEAST_ROW::2])):
        return 0
    starts = range(_LEAST_ROW, len(words) - _LEAST_ROW + 1, 2)
    classes = [start for start in starts if _is_class(words, numbers, start)]
    # Two rows of odd length make an even one. Otherwise a 0 or 1 is a point on the image's edge.
    if classes and (numbers[classes[0]] > 1 or (len(classes) == 1 and len(words) % 2 == 0)):
        return classes[0]
    return 0


def _has_visibility(numbers: Sequence[float]) -> bool:
    return len(numbers) % 3 == 2 and set(numbers[7::3]) <= {0, 1, 2}


def _is_class(words: Sequence[str], numbers: Sequence[float], position: int) -> bool:
    """A whole number, written as the row's first is."""
    return numbers[position].is_integer() and ("." in words[position]) == ("." in words[0])


def _starts_row(words: Sequence[str], numbers: Sequence[float], start: int) -> bool:
    return _is_class(words, numbers, start) and _is_box(numbers[start + 1 : start + 5])


def _is_box(values: Sequence[float]) -> bool:
    x, y, width, height = values
    reach = max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2)
    return width > 0 and height > 0 and reach <= 0.5 + _EDGE_SLACK


def _starts_smoothly(numbers: Sequence[float]) -> bool:
    """Whether the first three points are neighbours, as a centre, a size and a keypoint hardly ever are."""
    x1, y1, x2, y2, x3, y3 = numbers[1:7]
    return abs(x1 - x2) + abs(x3 - x2) < _STEPS * x2 and abs(y1 - y2) + abs(y3 - y2) < _STEPS * y2


def _is_glued(words: Sequence[str], numbers: Sequence[float]) -> bool:
    """Files joined with no line break between: each next class has become the last digit of a height."""
    if len(words) % 4 != 1 or not all(_is_box(numbers[start : start + 4]) for start in range(5, len(words), 4)):
        return False
    heights = words[4:-1:4]
    others = {len(word) for position, word in enumerate(words) if position % 4} | {len(words[-1])}
    if len(others) == 1 and min(map(len, heights)) > max(others) >= len("0.0000"):
        return True
    if _hold(numbers[1:5], _points(numbers[5:])) or not all(word.partition(".")[2][1:] for word in heights):
        return False
    # Every other point is a size, so the outline doubles back where that of an object would not.
    points = _points(numbers[1:])
    turns = [_turn(points[at - 2], points[at - 1], point) for at, point in enumerate(points)]
    doubles_back = min(turns) <= 0 <= max(turns) if len(points) == 4 else _crosses_itself(points)
    return doubles_back and points[0] != points[-1]


def _hold(box: Sequence[float], points: Sequence[Point]) -> bool:
    """Whether the box holds most of these keypoints. One that was not labelled is at 0, 0 or below."""
    x, y, width, height = box
    reach_x, reach_y = width * (0.5 + _KEYPOINT_SLACK), height * (0.5 + _KEYPOINT_SLACK)
    inside = [abs(px - x) <= reach_x and abs(py - y) <= reach_y for px, py in points if px > 0 or py > 0]
    return sum(inside) >= _KEYPOINTS_INSIDE * len(inside)


def _is_no_outline(numbers: Sequence[float]) -> bool:
    """Whether the second point, which is a pose's size, lies far from the others or makes the outline cross itself."""
    points = _points(numbers[1:])
    return not _hold(numbers[1:5], points[1:2]) or _crosses_itself(points)


def _crosses_itself(points: Sequence[Point]) -> bool:
    """Only the edges at the second point are tried, which keeps the time linear."""
    edges = list(zip(points, [*points[1:], points[0]], strict=True))
    return any(
        _turn(a, b, c) * _turn(a, b, d) < 0 and _turn(c, d, a) * _turn(c, d, b) < 0
        for a, b in edges[:2]
        for c, d in edges[2:]
    )


def _is_parallelogram(values: Sequence[float]) -> bool:
    """An oriented box, whose right angles are lost in fractions of an oblong image."""
    return len(values) == 8 and all(abs(a - b + c - d) < 2e-3 for a, b, c, d in (values[::2], values[1::2]))


def _points(values: Sequence[float]) -> list[Point]:
    return list(zip(values[::2], values[1::2], strict=False))


def _turn(a: Point, b: Point, c: Point) -> float:
    return (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])
