"""One source, from its listing to checked images and boxes."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rayolo.config.data import DataSettings
from rayolo.datasets.export.folder import check_finished
from rayolo.datasets.problems import Kind, Problem, findings_text
from rayolo.datasets.split import Hashes, Mask, Split, is_among, offsets_of
from rayolo.ingest import limits
from rayolo.ingest.accounting import check_losses
from rayolo.ingest.box_checks import check_boxes
from rayolo.ingest.dataset import Dataset, LabelFiles, Labels
from rayolo.ingest.label_files import read_label_files
from rayolo.ingest.packing import pack_images
from rayolo.ingest.readers.recognition import read_dataset
from rayolo.ingest.relabelling import relabel
from rayolo.ingest.strays import judge_strays
from rayolo.ingest.subsets import place_subsets
from rayolo.ingest.tree import Tree
from rayolo.ingest.unlisted import unlisted_images
from rayolo.ingest.workers import Workers
from rayolo.runtime.storage.location import Location
from yolo_core.errors import InputError


@dataclass
class CheckedSource:
    class_names: list[str]
    images: Split
    """Every image that was looked at; `splits` chooses the usable ones."""
    splits: dict[str, NDArray[np.int64]]
    problems: list[Problem]


@dataclass
class ReadSource:
    tree: Tree
    dataset: Dataset
    labels: Labels
    """With `data.classes` applied."""
    written_names: list[str]
    """The classes as the source has them."""
    uncounted: Mask
    """The images that are left out and have no labels to lose."""


def read_source(tree: Tree, settings: DataSettings, holding: bool, root: Location, workers: Workers) -> ReadSource:
    """The labels alone, so that a fault in them is found before the long work on the images."""
    check_finished(tree.root, tree.files)
    dataset = read_dataset(tree, settings)
    place_subsets(dataset, settings)
    doubted = judge_strays(tree, dataset, holding)
    unlisted = unlisted_images(tree, dataset)
    dataset.problems += [each._replace(kind=Kind.HELD, split=None) for each in unlisted] if holding else unlisted
    if isinstance(labels := dataset.labels, LabelFiles):
        labels = read_label_files(tree, labels, root, workers, dataset.problems)
    uncounted = np.zeros(len(dataset.images), np.bool_)
    for image, path in enumerate(dataset.images):
        if path in doubted:
            labels.readable[image] = False
        elif labels.readable[image] and (fault := tree.fault(path)):
            dataset.problems.append(Problem(Kind.UNREADABLE_IMAGE, path, None, f"{fault}; left out"))
            labels.readable[image] = False
            uncounted[image] = labels.files[image] is None and (holding or path not in tree.broken_links)
    check_losses(tree, dataset, labels, settings.max_unusable, uncounted)
    _check_labels(tree, dataset, labels)
    relabelled = relabel(labels, dataset.class_map | settings.classes)
    return ReadSource(tree, dataset, relabelled, labels.class_names, uncounted)


def check_source(
    source: ReadSource,
    settings: DataSettings,
    backgrounds: Hashes | None,
    root: Location,
    workers: Workers,
    prefix: str,
) -> CheckedSource:
    """Images with no label file are held back unless they are among `backgrounds`; None holds none.

    `prefix` goes before every path, to tell several sources apart.
    """
    tree, dataset, labels, problems = source.tree, source.dataset, source.labels, source.dataset.problems
    if prefix and len(dataset.splits) == 1:
        place_subsets(dataset, settings, merged=True)
    packed = pack_images(tree, dataset.images, root, workers, problems)
    uncounted = source.uncounted
    if backgrounds is not None:
        held = np.array([file is None for file in labels.files]) & ~is_among(packed.images.hashes, backgrounds)
        held &= labels.readable
        labels.readable &= ~held
        uncounted = uncounted | held
        for image in np.flatnonzero(held).tolist():
            problems.append(Problem(Kind.HELD, dataset.images[image], None, "its label file has not arrived; left out"))
    for image, fault in packed.faults.items():
        if labels.readable[image]:
            problems.append(Problem(Kind.UNREADABLE_IMAGE, dataset.images[image], None, f"{fault}; left out"))
    boxes = check_boxes(dataset.images, labels, packed, settings.wrong_size, problems)
    check_losses(tree, dataset, labels, settings.max_unusable, uncounted, boxes)
    corners, kept, usable = boxes.corners, boxes.kept, boxes.usable
    for image in np.flatnonzero(usable & (np.diff(labels.offsets) == 0)).tolist():
        path, file = dataset.images[image], labels.files[image]
        if file is None:
            problems.append(Problem(Kind.MISSING_LABELS, path, None, "no label file; taken to show no objects"))
        else:
            problems.append(Problem(Kind.EMPTY_LABELS, file, None, f"no boxes for {path}; it shows no objects"))
    paths = [(prefix + path).encode(errors="replace") for path in dataset.images]
    images = replace(
        packed.images,
        path_offsets=offsets_of(list(map(len, paths))),
        path_bytes=np.frombuffer(b"".join(paths), np.uint8),
        box_offsets=offsets_of(kept)[labels.offsets],
        boxes=corners[kept],
        classes=labels.classes[kept],
        ignored=labels.ignored[kept],
    )
    members = {name: np.array(rows, np.int64) for name, rows in dataset.splits.items()}
    splits = {name: rows[usable[rows]] for name, rows in members.items()}
    problems = [problem._replace(file=prefix + problem.file) for problem in problems] if prefix else problems
    return CheckedSource(labels.class_names, images, splits, problems)


def _check_labels(tree: Tree, dataset: Dataset, labels: Labels) -> None:
    if not len(labels.corners):
        counts = f"{len(dataset.images):,} images, {len(set(labels.files) - {None}):,} label files"
        raise InputError(
            f"{tree.source} has no labels: {counts} and no box.\n{findings_text(dataset.problems)}".strip()
        )
    if len(labels.class_names) > limits.MAX_CLASSES:
        raise InputError(f"{tree.source} has {len(labels.class_names):,} classes; the limit is {limits.MAX_CLASSES:,}.")
