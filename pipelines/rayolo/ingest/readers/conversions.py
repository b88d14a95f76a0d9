"""A YOLO, COCO or VOC dataset that lies beside labels in another format, from which it may have been made."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rayolo.config.data import DataSettings
from rayolo.datasets.problems import Kind
from rayolo.datasets.split_names import split_of_folder
from rayolo.ingest.dataset import Dataset, Labels, Layout
from rayolo.ingest.readers.matching import folder_of, name_of
from rayolo.ingest.tree import Tree, images_among
from yolo_core.errors import InputError


class Reading(NamedTuple):
    name: str
    layout: Layout
    files: list[str]


def rivals(
    tree: Tree, usual: Reading, dataset: Dataset, originals: Sequence[Reading], settings: DataSettings
) -> list[Reading]:
    """Those of `originals` that label too many images that `dataset`, read from `usual`, has no labels for."""
    labelled = _labelled(dataset, _files(originals)) if originals else set()
    if not originals or labelled.issuperset(images_among(tree.files)):
        return []
    is_described, names = usual.layout.describes(tree, usual.files[0]), set(map(name_of, labelled))
    lacking = {"val", "test"} - dataset.splits.keys()

    def labels_more(reading: Reading) -> bool:
        try:
            more = _labelled(reading.layout.read(tree, reading.files, settings), set()) - labelled
        except InputError:
            return False  # A stray file.
        # Converters copy the images. Those that write a data YAML may rename them too, so only their number tells.
        apart = [image for image in more.difference(dataset.images) if split_of_folder(folder_of(image)) not in lacking]
        copies = min(len(apart), len(labelled)) if is_described else sum(name_of(image) in names for image in apart)
        lost = len(more) - copies
        return lost > settings.max_unusable * (len(labelled) + lost)

    return list(filter(labels_more, originals))


def forget_originals(dataset: Dataset, originals: Sequence[Reading]) -> Dataset:
    """YOLO and VOC go by the names of files, and would count the unused text or XML of `originals` as their own."""
    if files := _files(originals):
        dataset.unused_pairs = {image: file for image, file in dataset.unused_pairs.items() if file not in files}
        dataset.problems[:] = [p for p in dataset.problems if p.kind != Kind.ORPHAN_LABELS or p.file not in files]
    return dataset


def _files(readings: Sequence[Reading]) -> set[str]:
    return {file for reading in readings for file in reading.files}


def _labelled(dataset: Dataset, foreign: set[str]) -> set[str]:
    labels = dataset.labels
    if isinstance(labels, Labels):
        return {dataset.images[row] for row in np.flatnonzero(np.diff(labels.offsets)).tolist()}
    return {image for image, file in zip(dataset.images, labels.files, strict=True) if file and file not in foreign}
