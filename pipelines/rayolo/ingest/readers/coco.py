"""COCO datasets: one or more JSON files, merged by class name."""

import re
from collections.abc import Mapping

import numpy as np

from rayolo.config.data import DataSettings
from rayolo.datasets.problems import Kind
from rayolo.ingest import limits
from rayolo.ingest.dataset import Dataset, Layout
from rayolo.ingest.readers.annotation_file import Note
from rayolo.ingest.readers.coco_file import CocoFile, parse_coco
from rayolo.ingest.readers.joining import join_files
from rayolo.ingest.readers.sniffing import HEAD_BYTES, annotation_files
from rayolo.ingest.tree import Tree, with_suffix

# A file with such a name is read even if it is empty or damaged, so that the fault is named.
_COCO_NAME = re.compile(r"(\.coco|(^|/)instances_[^/]*)\.json$")
# COCO itself ships captions and keypoints beside the boxes.
_OTHER_TASK = re.compile("(^|/)(captions|person_keypoints|image_info)_[^/]*$")


def _find(tree: Tree, paths: list[str]) -> list[str]:
    """The JSON files that hold COCO boxes."""
    files = [file for file in with_suffix(paths, ".json") if not _OTHER_TASK.search(file)]
    named = {file for file in files if _COCO_NAME.search(file)}
    return sorted([*named, *annotation_files(tree, [file for file in files if file not in named], _looks_like_coco)])


def _looks_like_coco(head: bytes) -> bool:
    keys = set(re.findall(rb"""["'](images|annotations|categories)["']\s*:\s*\[""", head))
    is_list = re.match(rb"[^\[{]*\[\s*\{", head)
    return not is_list and len(keys) >= (1 if len(head) >= HEAD_BYTES // 2 or b"file_name" in head else 2)


def _read(tree: Tree, files: list[str], settings: DataSettings) -> Dataset:
    parsed = {file: parse_coco(tree.read(file, limits.MAX_COCO_BYTES), tree.show(file)) for file in files}
    _keep_classes_of_masks(parsed)
    return join_files(tree, parsed, settings)


def _keep_classes_of_masks(parsed: Mapping[str, CocoFile]) -> None:
    """Other tools follow CVAT in setting iscrowd on every mask. True crowds come with single objects of their class."""
    taught = {coco.class_names[n] for coco in parsed.values() for n in np.unique(coco.classes[~coco.ignored])}
    for coco in parsed.values():
        masks = [number for number in coco.crowd_masks if coco.class_names[coco.classes[number]] not in taught]
        coco.ignored[masks] = False
        for number in np.unique(coco.classes[masks]):
            message = (
                f"every {coco.class_names[number]!r} has iscrowd=1, so its masks are read as objects. "
                "If they are crowds, map the class to `ignore` in data.classes"
            )
            coco.notes.append(Note(Kind.DOUBTFUL_CLASSES, None, None, message))


LAYOUT = Layout(_find, "a COCO .json file", _read, source_endings=(".json",), source_words="a COCO .json")
