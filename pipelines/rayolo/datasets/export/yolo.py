"""Writes YOLO as Ultralytics lays it out: `data.yaml`, `images/SPLIT/` and `labels/SPLIT/`."""

import math
import posixpath
from collections.abc import Iterator, Sequence
from decimal import Decimal, localcontext

import numpy as np
import yaml
from numpy.typing import NDArray

from rayolo.datasets.export.writer import File, LabelledImage, Writer, with_few_decimals

EXACT_DECIMALS = 64
"""Enough for the smallest float32, as a fraction of the longest side."""


class YoloWriter(Writer):
    keeps_ignored = False

    def paths(self, split: str, name: str) -> list[str]:
        stem, suffix = posixpath.splitext(name)
        # Ultralytics passes over a JPEG under these names without a word.
        name = f"{stem}.jpg" if suffix.lower() in (".jfif", ".jpe") else name
        return [f"images/{split}/{name}", f"labels/{split}/{stem}.txt"]

    def add(self, split: str, image: LabelledImage) -> list[File]:
        """An image with no objects gets an empty label file, which says that it is background and not unlabelled."""
        objects = ~image.ignored
        columns = [image.classes[objects].tolist(), corners_to_fractions(image.boxes[objects], image.size)]
        if image.scores is not None:
            columns.append([f"{score:.5f}" for score in image.scores[objects].tolist()])
        rows = "".join(" ".join(map(str, row)) + "\n" for row in zip(*columns, strict=True))
        return list(zip(self.paths(split, image.name), (image.data, rows.encode()), strict=True))

    def index_paths(self) -> list[str]:
        return ["data.yaml"]

    def indexes(self) -> Iterator[File]:
        # With no `path`, folders are found from the file's own. Any relative one would start somewhere else.
        folders = yaml.safe_dump({split: f"images/{split}" for split in self.splits}, sort_keys=False, width=math.inf)
        # Always in quotes, since versions of YAML differ over which bare words are numbers or booleans.
        quoted = (yaml.safe_dump(name, default_style='"', allow_unicode=True, width=math.inf) for name in self.classes)
        names = "".join(f"  {number}: {name}" for number, name in enumerate(quoted))
        yield self.index_paths()[0], f"{folders}names:\n{names}".encode()


def corners_to_fractions(boxes: NDArray[np.float32], size: tuple[int, int]) -> list[str]:
    """Each box's `x y width height`, from which a reader gets the same float32 corners."""

    def exact(rows: NDArray[np.float64]) -> NDArray[np.bool_]:
        centres, halves = rows[..., :2], rows[..., 2:] / 2
        corners = np.concatenate([centres - halves, centres + halves], axis=-1) * extents
        return np.asarray((corners.astype(np.float32) == boxes).all(axis=-1))

    extents = np.array(size * 2, np.float64)
    fractions = boxes / extents
    centres = (fractions[:, :2] + fractions[:, 2:]) / 2
    # The size is taken from the rounded centre, so that their difference is right however near 0 it is.
    rows = with_few_decimals(np.concatenate([centres, 2 * (centres - fractions[:, :2])], axis=1), exact)
    return [
        " ".join(map(repr, row)) if fits else _in_long_decimals(corners)
        for row, fits, corners in zip(rows.tolist(), exact(rows).tolist(), fractions.tolist(), strict=True)
    ]


def _in_long_decimals(corners: Sequence[float]) -> str:
    """For a corner such as 1e-14, a labelling tool's rounding error, which is no difference of two doubles."""
    x1, y1, x2, y2 = map(Decimal, corners)
    with localcontext(prec=2 * EXACT_DECIMALS):
        return " ".join(f"{value:.{EXACT_DECIMALS}f}" for value in ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1))
