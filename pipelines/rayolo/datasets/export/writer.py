"""What a dataset format's writer takes and gives. It knows neither snapshots nor storage."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

File = tuple[str, bytes]
"""A path within the dataset's folder, and the content."""
_SCALES = np.array([1e2, 1e4, 1e6, 1e8, 1e10])[:, None, None]


class LabelledImage(NamedTuple):
    name: str  # One of `unique_names` of its split.
    data: bytes
    size: tuple[int, int]  # upright width, height
    boxes: NDArray[np.float32]  # (m, 4) x1, y1, x2, y2 in upright pixels
    classes: NDArray[np.int32]  # (m,) ANY_CLASS for a region that is ignored for every class
    ignored: NDArray[np.bool_]  # (m,)
    scores: NDArray[np.float32] | None = None  # (m,) of predictions


class Writer(ABC):
    """Turns a stream of images into files. The images may come in any order, which changes no file."""

    keeps_ignored: bool

    def __init__(self, classes: Sequence[str], splits: Sequence[str]) -> None:
        self.classes, self.splits = classes, splits

    @abstractmethod
    def paths(self, split: str, name: str) -> list[str]:
        """Of the files that `add` gives for an image."""

    @abstractmethod
    def add(self, split: str, image: LabelledImage) -> list[File]: ...

    @abstractmethod
    def index_paths(self) -> list[str]:
        """Of the files that `indexes` gives."""

    @abstractmethod
    def indexes(self) -> Iterator[File]:
        """The files by which tools open the dataset. Write them once all others are stored."""


def with_few_decimals(
    values: NDArray[np.float64], exact: Callable[[NDArray[np.float64]], NDArray[np.bool_]]
) -> NDArray[np.float64]:
    """Each row of `values` (m, 4) rounded as far as leaves it `exact`, which maps (k, m, 4) to (k, m)."""
    candidates = np.concatenate([np.rint(values * _SCALES) / _SCALES, values[None]])
    usable = exact(candidates)
    usable[-1] = True
    chosen: NDArray[np.float64] = candidates[usable.argmax(axis=0), np.arange(len(values))]
    return chosen
