"""YOLO datasets: a text file of boxes for each image, with or without a data YAML that describes them."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any

from rayolo.config.data import DataSettings
from rayolo.datasets.problems import Kind, Problem
from rayolo.datasets.split_names import USUAL_SPLITS, split_named_in, split_of_folder, usual_split_name
from rayolo.ingest.dataset import Dataset, LabelFiles, Layout
from rayolo.ingest.readers.class_names import (
    NAMES_FILES,
    check_count,
    find_names,
    is_names_file,
    names_in_yaml,
    read_names,
)
from rayolo.ingest.readers.pairing import IMAGE_FOLDERS, pair, paired_dataset, paired_labels, place, splits_by_folder
from rayolo.ingest.readers.paths import Resolver
from rayolo.ingest.readers.yolo_rows import parse_keypoint_rows, parse_rows
from rayolo.ingest.tree import Tree, images_among, with_suffix
from rayolo.runtime.storage.text import MAX_YAML_BYTES, YAML_NULLS, parse_yaml
from yolo_core.errors import InputError

_YAML = (".yaml", ".yml")
_BESIDE = {"darknet": True, "yolo": False}


def _is_data_yaml(tree: Tree, path: str) -> bool:
    head = tree.head(path, MAX_YAML_BYTES) if with_suffix([path], *_YAML) else b""
    keys = set(re.findall(rb"""\b(names|nc|train|val)["']?\s*:""", head))
    return b"names" in keys or (b"train" in keys and len(keys) > 1 and b"source" not in head)


def _read(tree: Tree, files: list[str], settings: DataSettings) -> Dataset:
    path, where = files[0], tree.show(files[0])
    if not with_suffix([path], *_YAML):
        return Reader(tree, path, settings).read({})
    document = parse_yaml(tree.read(path, MAX_YAML_BYTES), where)
    if not isinstance(document, dict):
        raise InputError(f"{where}: expected keys such as `train`, `val` and `names`.")
    document = {key.lower(): value for key, value in document.items() if value not in YAML_NULLS}
    if not isinstance(base := document.get("path", ""), str):
        raise InputError(f"{where}: `path` must be one folder.")
    reader, names = Reader(tree, path, settings, base), document.get("names")
    labels = reader.labels
    labels.parse = parse_keypoint_rows if "kpt_shape" in document else parse_rows
    if isinstance(names, str) and names.lower().endswith((".txt", ".names")):
        reader.read_names(names)
    elif names is not None:
        labels.names_by_id, labels.names_file = names_in_yaml(names, where), path
    if labels.names_by_id:
        check_count(document.get("nc"), labels.names_by_id, where, "nc")
    # Roboflow writes a path for every split, even one that it did not export.
    return reader.read(document, optional=("val", "test") if "roboflow" in document else ("test",))


class Reader:
    """Finds the images, labels and class names of a dataset, starting from what the file `path` says of them."""

    def __init__(self, tree: Tree, path: str, settings: DataSettings, base: str = "") -> None:
        self._tree, self._path, self._settings, self.where = tree, path, settings, tree.show(path)
        self._resolver = Resolver(tree, path, settings.paths, base)
        self._problems: list[Problem] = []
        self.labels = LabelFiles(parse_rows, [], in_pixels=False)

    def read_names(self, written: str) -> dict[int, str]:
        if (file := self._resolver.file(written)) is None:
            raise InputError(f"{self.where}: the class names are in {written}, which is not there.")
        self.labels.names_by_id, self.labels.names_file = read_names(self._tree, file), file
        return self.labels.names_by_id

    def read(self, document: Mapping[str, Any], optional: Sequence[str] = ()) -> Dataset:
        """`document` gives the paths of the splits, of which those named in `optional` may lead to no image."""
        tree, labels, beside = self._tree, self.labels, _BESIDE.get(self._settings.layout)
        if splits := self._described_splits(document, optional):
            extra = _unmentioned_splits(tree, posixpath.dirname(self._path), splits)
            used = dict.fromkeys(image for members in (*splits.values(), *extra.values()) for image in members)
            for folder in {image.rpartition("/")[0] for image in used}:
                _list_labels_of(tree, folder)
            others = [file for file in tree.files if file not in used]
            texts = _label_candidates(others)
            pairs = pair(tree, [*used, *images_among(others)], texts, beside)
            splits |= {name: members for name, members in extra.items() if any(image in pairs for image in members)}
        else:
            images, texts = images_among(paths := tree.under("")), _label_candidates(paths)
            pairs = pair(tree, images, texts, beside)
            splits = self._listed_splits(set(texts) - set(pairs.values())) or splits_by_folder(tree, images, pairs)
        if labels.names_by_id is None:
            labels.names_by_id, labels.names_file = find_names(tree, sorted(tree.files))
        dataset = paired_dataset(splits, pairs, labels, _lost_labels(texts, set(pairs.values())))
        dataset.problems += dict.fromkeys(self._problems)  # One list may serve two splits.
        return dataset

    def _described_splits(self, document: Mapping[str, Any], optional: Sequence[str]) -> dict[str, list[str]]:
        splits: dict[str, list[str]] = {}
        for key, value in document.items():
            if (name := usual_split_name(key)) not in USUAL_SPLITS:
                continue
            if name in splits:
                raise InputError(f"{self.where}: the split `{name}` is given twice, under two spellings. Keep one.")
            splits[name] = []
            for written in value if isinstance(value, list) else [value]:
                if not isinstance(written, str):
                    raise InputError(f"{self.where}: `{key}` must be a folder, a list file, or a list of those.")
                claim = f"`{key}` is {written}"
                if found := self._resolver.images(written, self._problems):
                    splits[name] += found
                elif name in optional:
                    self._problems.append(
                        Problem(Kind.MISSING_SPLIT, self._path, None, f"{claim}, where no images are")
                    )
                else:
                    example = f" ({self._problems[-1]})" if self._problems else ""
                    raise InputError(f"{self.where}: {claim}, but no images are there{example}. Correct the path.")
        return splits

    def _listed_splits(self, texts: set[str]) -> dict[str, list[str]]:
        """From lists such as train.txt that no file refers to."""
        splits: dict[str, list[str]] = {}
        for text in sorted(texts):
            name = split_named_in(posixpath.basename(text))
            if name and images_among(self._tree.head(text, 4096).decode(errors="replace").split()):
                resolver = Resolver(self._tree, text, self._settings.paths)
                splits.setdefault(name, []).extend(resolver.listed_images(text, self._problems))
        return splits


def _label_candidates(paths: Sequence[str]) -> list[str]:
    return [path for path in with_suffix(paths, ".txt") if not is_names_file(path) and "ImageSets/" not in path]


def _unmentioned_splits(tree: Tree, folder: str, splits: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Folders such as `test` beside the file, which older exports leave out of it."""
    extra: dict[str, list[str]] = {}
    for word in ("val", "valid", "test"):
        if not splits.get(name := usual_split_name(word)):
            for below in (word, f"images/{word}"):
                if images := images_among(tree.under(posixpath.join(folder, below))):
                    extra.setdefault(name, []).extend(images)
    taken = {image for members in splits.values() for image in members} if extra else set()
    return {name: [image for image in images if image not in taken] for name, images in extra.items()}


def _list_labels_of(tree: Tree, folder: str) -> None:
    parts = folder.split("/")
    for position, part in enumerate(parts):
        if part.lower() in IMAGE_FOLDERS:
            tree.include("/".join([*parts[:position], "labels", *parts[position + 1 :]]))


def _lost_labels(texts: Sequence[str], claimed: set[str]) -> list[str]:
    """A stray text file is a lost label only where labels are, and not if it is a list or a readme."""
    places = {place(folder) for folder in {label.rpartition("/")[0] for label in claimed}}
    strays = [text for text in sorted(set(texts) - claimed) if place(posixpath.dirname(text)) in places]
    return [t for t in strays if not split_of_folder(posixpath.basename(t)[:-4]) and "readme" not in t.lower()]


LAYOUT = Layout(
    find_labels=lambda tree, paths: paired_labels(tree, paths, _label_candidates(paths)),
    label_words="YOLO or Darknet .txt files named like the images",
    read=_read,
    source_endings=(*_YAML, *NAMES_FILES),
    source_words="a data YAML",
    describes=_is_data_yaml,
)
