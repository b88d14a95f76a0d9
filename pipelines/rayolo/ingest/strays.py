"""The label files that a reader left over: which are a loss, to which split, and why."""

import posixpath
import re

from rayolo.datasets.problems import Kind, Problem
from rayolo.datasets.split_names import split_named_in, split_of_folder
from rayolo.ingest.dataset import Dataset, LabelFiles
from rayolo.ingest.orphans import Orphans
from rayolo.ingest.readers.folders import holds_labels, signature
from rayolo.ingest.readers.matching import folder_of, is_telling, name_of, place_and_name
from rayolo.ingest.tree import Tree, with_suffix
from yolo_core.errors import InputError

_CLOSED = (".zip", ".tar", ".gz", ".tgz", ".rar", ".7z", ".json", ".csv")
_OTHER_LABELS = {".xml": rb"<object[\s>]", ".json": rb'"points"', ".txt": rb"\A\W*\d+(\s+[\d.]+){4}"}
_OTHER_LABELS |= dict.fromkeys(("", ".rtf", ".csv"), rb"\d([\s,]+[\d.]+){4}")  # As editors save a text file.
_HEAD_BYTES = 4096


def judge_strays(tree: Tree, dataset: Dataset, holding: bool) -> set[str]:
    """Give each counted loss its split. Returns the images that have labels somewhere, and so are no background."""
    doubted: set[str] = set()
    if isinstance(dataset.labels, LabelFiles):
        pairs = {image: file for image, file in zip(dataset.images, dataset.labels.files, strict=True) if file}
        _check_for_closed_labels(tree, dataset, pairs)
        orphans = [problem.file for problem in dataset.problems if problem.kind == Kind.ORPHAN_LABELS]
        dataset.problems[:] = [problem for problem in dataset.problems if problem.kind != Kind.ORPHAN_LABELS]
        if orphans:
            judge = Orphans(tree, dataset, pairs | dataset.unused_pairs, orphans)
            dataset.problems += map(judge.problem, orphans)
            doubted = judge.doubted
        doubted |= _labelled_in_another_format(tree, dataset, pairs)
    uncertain = (
        (Kind.MISSING_IMAGE,) if isinstance(dataset.labels, LabelFiles) else (Kind.MISSING_IMAGE, Kind.ORPHAN_LABELS)
    )
    for position, problem in enumerate(dataset.problems):
        if holding and problem.kind == Kind.ORPHAN_LABELS:  # Its image may be on its way.
            dataset.problems[position] = problem._replace(split=None)
        elif problem.kind in uncertain and problem.split is None:
            named = split_named_in(problem.file.rpartition("/")[2]) or split_of_folder(folder_of(problem.file))
            dataset.problems[position] = problem._replace(split=named or dataset.training_split())
    return doubted


def _labelled_in_another_format(tree: Tree, dataset: Dataset, pairs: dict[str, str]) -> set[str]:
    """Images whose boxes were saved in another format than the rest, as labelImg does after one click."""
    if not pairs or len(pairs) == len(dataset.images):
        return set()
    own = _suffix(next(iter(pairs.values())))
    rest = tree.files.keys() - pairs.values() - set(dataset.images)
    if not (others := sorted(file for file in rest if _suffix(file) in _OTHER_LABELS.keys() - {own})):
        return set()
    by_place = {place_and_name(file): file for file in others}
    by_name = {name: file for file in others if is_telling(name := name_of(file))}
    twins = {
        image: file
        for image in dataset.images
        if (file := by_place.get(place_and_name(image)) or by_name.get(name_of(image)))
    }
    # If most labelled images have both, one format was made from the other, and what it lacks was left out on purpose.
    if 2 * len(twins.keys() & pairs.keys()) > len(pairs):
        return set()
    found = set()
    for image, file in twins.items():
        if image not in pairs and re.search(_OTHER_LABELS[_suffix(file)], tree.head(file, _HEAD_BYTES)):
            found.add(image)
            message = f"its boxes are in {file}, and the others' in {own} files. Convert it to their format"
            dataset.problems.append(Problem(Kind.UNPAIRED_LABELS, image, None, message))
    return found


def _suffix(file: str) -> str:
    return posixpath.splitext(file)[1].lower()


def _check_for_closed_labels(tree: Tree, dataset: Dataset, pairs: dict[str, str]) -> None:
    """Images whose labels are in an archive, or behind a broken link, look like backgrounds and are not."""
    tested = {dataset.images[row] for row in dataset.splits.get("test", ())}
    lacking = {folder_of(image) for image in dataset.images if image not in pairs and image not in tested}
    bare = lacking - set(map(folder_of, pairs)) if lacking else set()
    for link in filter(holds_labels, tree.broken_folders):
        split, words = signature(link)
        for folder in sorted(lacking):
            if split in (None, signature(folder).split) and set(words) <= set(signature(folder).words):
                raise InputError(
                    f"{tree.show(link)} is a link to nothing, and images in {folder or '.'} have no labels. "
                    "Restore the folder that it leads to, or remove the link."
                )
    folders = {signature(folder): folder for folder in sorted(bare)}
    for file in sorted(with_suffix(tree.files, *_CLOSED)) if bare else ():
        stem = posixpath.splitext(file)[0].removesuffix(".tar")
        if holds_labels(posixpath.basename(stem)) and signature(stem) in folders:
            raise InputError(
                f"{tree.show(folders[signature(stem)])} has no label files, and {file} seems to hold its labels. "
                "Unpack or convert it. If these images are backgrounds, move it away."
            )
