"""One YOLO or Darknet label file: a row an object, in fractions of the image."""

import math

from rayolo.datasets.problems import Kind
from rayolo.ingest import limits
from rayolo.ingest.dataset import BadLabelsError, Box, LabelFile

# No overshoot is as large as this, and hardly any box in pixels is as small.
_SURELY_PIXELS = 2.0


def parse_keypoint_rows(data: bytes) -> LabelFile:
    """Rows of a pose dataset: what follows the box is not a polygon."""
    return parse_rows(data, keypoints=True)


def parse_rows(data: bytes, keypoints: bool = False) -> LabelFile:
    """Rows of `class x y width height`, or of a class and a polygon, either with one more number at the end."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadLabelsError(None, "not UTF-8 text; save it as UTF-8") from None
    labels = LabelFile([], [])
    for line, row in enumerate(text.splitlines(), 1):
        if words := row.partition("#")[0].split():
            if len(labels.boxes) == limits.MAX_BOXES_PER_IMAGE:
                raise BadLabelsError(line, f"more than {limits.MAX_BOXES_PER_IMAGE:,} boxes in one image")
            labels.boxes.append(_box(words[:5] if keypoints else words, line, labels))
    return labels


def _box(words: list[str], line: int, labels: LabelFile) -> Box:
    try:
        class_id, *values = map(float, words)
    except ValueError:
        class_id, values = math.nan, []
    if len(values) < 4 or not math.isfinite(class_id + sum(values)):
        raise BadLabelsError(
            line,
            "expected `class x y width height`, as numbers with a decimal point and spaces between, "
            f"but found {' '.join(words)[:60]!r}",
        )
    if not class_id.is_integer():
        raise BadLabelsError(line, f"the class is {words[0]}, not a whole number")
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
        return Box(str(int(class_id)), (x - width / 2, y - height / 2, x + width / 2, y + height / 2), line)
    labels.notes.append((Kind.POLYGON, line, "a polygon; its bounding box is used"))
    xs, ys = values[::2], values[1::2]
    return Box(str(int(class_id)), (min(xs), min(ys), max(xs), max(ys)), line)
