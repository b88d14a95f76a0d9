"""Images that the current pixel rule reads differently from the first, such as 12-bit data in a 16-bit file.

A snapshot holds JPEG copies, so it depends on the rule. Such an image's hash is marked, which gives its source a new
snapshot, and leaves every other source the one that it has.
"""

import numpy as np

from rayolo.datasets.shards import GROUP_ROWS
from rayolo.datasets.split import Split
from yolo_core.images import Decoded, by_first_rule, read_image

# A hash is in lower case. Only its last digit is replaced, so an image keeps its order and its side of a hold-out.
_MARK = b"F"


def is_remapped(data: bytes, decoded: Decoded) -> bool:
    first = None if decoded.plain else by_first_rule(data)
    return first is not None and not np.array_equal(first, decoded.pixels)


def marked(digest: bytes) -> bytes:
    return digest[:-1] + _MARK


def has_marks(split: Split) -> bool:
    return bool(np.strings.endswith(split.hashes, _MARK).any())


def has_stale_copies(split: Split) -> bool:
    """Whether an earlier release made copies of remapped images. It left no sign, so a few originals are tried."""
    if has_marks(split):
        return False
    copied = np.flatnonzero(split.tiers > 0)
    # Shards are in random order, so the images that are stored together are a fair sample, and one fetch.
    sample = copied[np.argsort(split.groups[copied], kind="stable")[:GROUP_ROWS]].tolist()
    suspects = [image for image in sample if not split.path(image).lower().endswith((".jpg", ".jpeg"))]
    return any(is_remapped(file, read_image(file, checked=True)) for file in split.read(suspects))
