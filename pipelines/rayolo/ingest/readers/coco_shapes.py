"""What a COCO annotation's `segmentation` and CVAT's `attributes` say about its box. Both come as undecoded JSON."""

import math
from itertools import accumulate, pairwise
from typing import Annotated, Any

import msgspec

from rayolo.ingest.readers.shapes import Corners, around_points, around_rotated, around_runs

_MAX_COUNT_BITS = 40
_ROUNDING = 1.5  # pixels by which a bbox and its own polygon may differ


class _Mask(msgspec.Struct):
    counts: list[Annotated[int, msgspec.Meta(ge=0, lt=1 << _MAX_COUNT_BITS)]] | str
    size: tuple[Annotated[int, msgspec.Meta(gt=0, lt=1 << _MAX_COUNT_BITS)], int]  # height, width


_SEGMENTATION = msgspec.json.Decoder(_Mask | list[list[float] | float], strict=False)


def attributes_of(attributes: msgspec.Raw) -> dict[str, Any]:
    try:
        return msgspec.json.decode(attributes, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return {}  # Other tools keep other things under this key.


def is_mask(segmentation: msgspec.Raw) -> bool:
    return bytes(memoryview(segmentation)[:1]) == b"{"


def drawn_box(bbox: Corners, attributes: msgspec.Raw, segmentation: msgspec.Raw) -> Corners:
    """CVAT writes a turned rectangle's bbox as it was before the turn, but a mask's or a polygon's as it is."""
    try:
        degrees = float(attributes_of(attributes).get("rotation") or 0)
    except (TypeError, ValueError, OverflowError):
        return bbox  # A user's own attribute of that name.
    if not degrees or not math.isfinite(degrees) or is_mask(segmentation):
        return bbox
    outline = segmentation_box(segmentation)
    if outline and all(abs(a - b) <= _ROUNDING for a, b in zip(outline, bbox, strict=True)):
        return bbox
    return around_rotated(bbox, degrees)


def segmentation_box(segmentation: msgspec.Raw) -> Corners | None:
    """None if it is absent, empty or malformed."""
    try:
        shape = _SEGMENTATION.decode(segmentation)
        if isinstance(shape, _Mask):
            return _mask_box(shape)
    except (msgspec.DecodeError, ValueError):
        return None
    values = [value for part in shape for value in (part if isinstance(part, list) else [part])]
    return around_points(values[::2], values[1::2]) if len(values) >= 6 and len(values) % 2 == 0 else None


def _mask_box(mask: _Mask) -> Corners:
    """The counts alternate between background and object, down the columns."""
    counts = _expanded(mask.counts) if isinstance(mask.counts, str) else mask.counts
    spans = list(pairwise(accumulate(counts)))[::2]
    y1, x1, y2, x2 = around_runs(((start, end - 1) for start, end in spans if end > start), mask.size[0])
    return x1, y1, x2, y2


def _expanded(text: str) -> list[int]:
    """Signed counts, five bits a character. From the fourth on, each is relative to the last but one."""
    counts: list[int] = []
    value = bits = 0
    for code in (ord(character) - 48 for character in text):
        value, bits = value | (code & 31) << bits, bits + 5
        if not code & 32:
            value -= (1 << bits) if code & 16 else 0
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = bits = 0
        if not 0 <= code < 64 or bits > _MAX_COUNT_BITS:
            raise ValueError("not run-length counts")
    return counts
