"""What a layout is, and what its reader finds before any image is opened."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rayolo.config.data import DataSettings
from rayolo.datasets.problems import Kind, Problem
from rayolo.ingest import limits
from rayolo.ingest.tree import Tree


class Box(NamedTuple):
    name: str
    corners: tuple[float, float, float, float]
    line: int
    ignored: bool = False


class LabelFile(NamedTuple):
    """One image's parsed labels."""

    boxes: list[Box]
    notes: list[tuple[Kind, int | None, str]]
    declared: tuple[float, float] = (0, 0)


Parser = Callable[[bytes], LabelFile]


class BadLabelsError(Exception):
    """A label file that cannot be read. If `fatal`, the fault casts doubt on the whole dataset."""

    def __init__(self, line: int | None, message: str, *, fatal: bool = False) -> None:
        super().__init__(message)
        self.line, self.fatal = line, fatal


def label_lines(data: bytes) -> list[str]:
    try:
        return data.decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise BadLabelsError(None, "not UTF-8 text; save it as UTF-8") from None


@dataclass
class Labels:
    """The boxes of n images as their files give them: not yet scaled, clipped or checked."""

    class_names: list[str]
    files: list[str | None]  # (n,)
    readable: NDArray[np.bool_]  # (n,)
    declared: NDArray[np.float64] | None  # (n, 2) width, height; None if the corners are fractions of the image
    offsets: NDArray[np.int64]  # (n + 1,)
    corners: NDArray[np.float64]  # (m, 4)
    classes: NDArray[np.int32]  # (m,)
    ignored: NDArray[np.bool_]  # (m,)
    lines: NDArray[np.int32]  # (m,) 0 where the format has no lines
    declares_size: bool = True
    """False if the format has no field for an image's size, so that its absence is no finding."""


@dataclass
class LabelFiles:
    """Labels that lie in a file for each image, and are read only where they have changed."""

    parse: Parser
    files: list[str | None]
    in_pixels: bool
    names_by_id: dict[int, str] | None = None
    names_file: str = ""
    declares_size: bool = True
    max_bytes: int = limits.MAX_LABEL_BYTES
    reconsider: Callable[[Sequence[Problem]], dict[Parser, list[str]]] = lambda findings: {}
    """From the findings in all files, those to read again with another parser, where no one file could tell."""


@dataclass
class Dataset:
    images: list[str]
    splits: dict[str, list[int]]
    """name -> indices into `images`"""
    labels: Labels | LabelFiles
    problems: list[Problem] = field(default_factory=list)
    class_map: dict[str, str] = field(default_factory=dict)
    """What the format itself says of some names, in the terms of `data.classes`, which overrides it."""
    listed: set[str] = field(default_factory=set)
    """The splits whose images a list names one by one, and so may choose among many."""
    unused_pairs: dict[str, str] = field(default_factory=dict)
    """image -> label file, for the labelled images that are in no split."""

    def training_split(self) -> str:
        """Where an image belongs that nothing else places."""
        if len(self.splits) == 1:
            return next(iter(self.splits))
        return "trainval" if "trainval" in self.splits and "train" not in self.splits else "train"


@dataclass(frozen=True)
class Layout:
    """A dataset format. To add one, write a module of `readers` with a `LAYOUT`, and name it in `config.data`."""

    find_labels: Callable[[Tree, list[str]], list[str]]
    """The paths in a folder that show it to have such labels. Layouts with the same labels share this function."""
    label_words: str
    read: Callable[[Tree, list[str], DataSettings], Dataset]
    """Takes the file that was named as the source, or the one that describes the dataset, or else the labels found."""
    source_endings: tuple[str, ...] = ()
    """How the name of a file ends, if to give it as the source means this layout."""
    source_words: str = ""
    describes: Callable[[Tree, str], bool] = lambda tree, path: False
    """Whether a file with such a name, found in a folder, says where a dataset's parts are."""
