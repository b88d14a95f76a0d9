"""YOLO datasets: a text file of boxes for each image, with or without a data YAML that describes them."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any

from rayolo.config.data import DataSettings
from rayolo.ingest.dataset import Dataset, LabelFiles, Layout
from rayolo.ingest.readers.class_names import (
    NAMES_FILES,
    check_count,
    find_names,
    is_names_file,
    names_in_yaml,
    read_names,
)
from rayolo.ingest.readers.folders import IMAGE_FOLDERS, holds_labels
from rayolo.ingest.readers.matching import folder_of, match_folders, name_of
from rayolo.ingest.readers.pairing import (
    pair,
    pair_loosely,
    paired_dataset,
    paired_labels,
    unclaimed_labels,
    with_the_rest,
)
from rayolo.ingest.readers.paths import Resolver
from rayolo.ingest.readers.yolo_rows import parse_keypoint_rows, parse_rows, reconsider_polygons
from rayolo.ingest.readers.yolo_splits import SplitFinder, without_idle_subsets
from rayolo.ingest.tree import Tree, images_among, is_outside, with_suffix
from rayolo.runtime.storage.text import LFS_POINTER, MAX_YAML_BYTES, YAML_NULLS, parse_yaml
from yolo_core.errors import InputError

_YAML = (".yaml", ".yml")
_BESIDE = {"darknet": True, "yolo": False}
# A class and four fractions, but not a sixth number alone, which marks a model's output.
_A_ROW = re.compile(
    rb"^(\xef\xbb\xbf)?[ \t]*\d+(\.0*)?([ \t,]+-?([01]|[01]?\.\d+|[\d.]+e[-+]\d+)\b){4}(?![ \t]+0?\.\d+\s*$)(?![.\d])",
    re.MULTILINE,
)
_LEVELS_TO_SEARCH = 3


def _is_data_yaml(tree: Tree, path: str) -> bool:
    head = tree.head(path, MAX_YAML_BYTES) if with_suffix([path], *_YAML) else b""
    if head.startswith(LFS_POINTER) or path in tree.broken_links:  # Reading it will say what is wrong.
        return bool(re.search(r"(^|/)data[^/]*\.ya?ml$", path))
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
        self._tree, self._settings, self.where = tree, settings, tree.show(path)
        self._resolver = Resolver(tree, path, settings.paths, base)
        self._finder = SplitFinder(tree, path, self._resolver, settings.paths)
        self.labels = LabelFiles(parse_rows, [], in_pixels=False, reconsider=reconsider_polygons)

    def read_names(self, written: str) -> dict[int, str]:
        if (file := self._resolver.file(written)) is None:
            raise InputError(f"{self.where}: the class names are in {written}, which is not there.")
        self.labels.names_by_id, self.labels.names_file = read_names(self._tree, file), file
        return self.labels.names_by_id

    def read(self, document: Mapping[str, Any], optional: Sequence[str] = ()) -> Dataset:
        """`document` gives the paths of the splits, of which those named in `optional` may lead to no image."""
        tree, labels, finder = self._tree, self.labels, self._finder
        if splits := finder.described(document, optional):
            extra = finder.unmentioned(splits)
            pairs, texts = self._pair_around(splits | extra)
            splits |= {name: members for name, members in extra.items() if any(image in pairs for image in members)}
        else:
            images, texts = images_among(paths := tree.under("")), _label_candidates(paths)
            pairs = pair(tree, images, texts, _BESIDE.get(self._settings.layout), _A_ROW)
            splits = with_the_rest(tree, finder.in_lists(set(texts) - set(pairs.values())), images, pairs)
        if labels.names_by_id is None:
            labels.names_by_id, labels.names_file = find_names(tree, sorted(tree.files))
        strays = unclaimed_labels(tree, texts, pairs, _A_ROW)
        dataset = paired_dataset(without_idle_subsets(splits, pairs), pairs, labels, strays)
        dataset.problems += finder.problems()
        dataset.listed = finder.listed
        return dataset

    def _pair_around(self, splits: Mapping[str, list[str]]) -> tuple[dict[str, str], list[str]]:
        """The pairs, and the text files that should have one. Around a named file, more is listed only as needed."""
        tree, beside = self._tree, _BESIDE.get(self._settings.layout)
        used = dict.fromkeys(image for members in splits.values() for image in members)

        def paired(known: dict[str, str]) -> tuple[dict[str, str], list[str]]:
            others = [file for file in tree.files if file not in used]
            images, texts = [*used, *images_among(others)], _label_candidates(others)
            pairs = pair_loosely(images, texts, known) if known else pair(tree, images, texts, beside, _A_ROW)
            # Where an image that the file names has a namesake that it does not, the labels are for the first.
            return match_folders(list(used), texts, pairs), texts

        for folder in sorted(set(map(folder_of, used))):
            _list_labels_of(tree, folder)
        pairs, expected = paired({})
        texts, count = expected, len(tree.files)
        _search_for_labels(tree, {folder_of(image) for image in used if image not in pairs})
        if len(tree.files) > count:
            pairs, texts = paired(pairs)
        count = len(tree.files)
        if any(self._lacks_many(members, pairs) for name, members in splits.items() if name != "test"):
            tree.include("")  # The last place to look before they are taken for backgrounds.
            pairs, texts = paired(pairs) if len(tree.files) > count else (pairs, texts)
        if texts is expected:
            return pairs, texts
        # The search also finds the labels of images that the file does not ask for.
        folders = set(map(folder_of, (*expected, *(pairs[image] for image in used if image in pairs))))
        names = {name_of(image) for image in used if image not in pairs}
        return pairs, [text for text in texts if folder_of(text) in folders or name_of(text) in names]

    def _lacks_many(self, images: Sequence[str], pairs: Mapping[str, str]) -> bool:
        """Whether a whole folder of a split has no labels, or more of its images than may be lost."""
        bare = [image for image in images if image not in pairs]
        many = len(bare) > self._settings.max_unusable * len(images)
        return bool(bare) and (many or not set(map(folder_of, bare)) <= set(map(folder_of, pairs)))


def _label_candidates(paths: Sequence[str]) -> list[str]:
    return [path for path in with_suffix(paths, ".txt") if not is_names_file(path) and "ImageSets/" not in path]


def _list_labels_of(tree: Tree, folder: str) -> None:
    parts = folder.split("/")
    for position, part in enumerate(parts):
        if part.lower() in IMAGE_FOLDERS:
            tree.include("/".join([*parts[:position], "labels", *parts[position + 1 :]]))


def _search_for_labels(tree: Tree, folders: set[str]) -> None:
    """List the folders that are named for labels, beside these and beside those above them."""
    for _ in range(_LEVELS_TO_SEARCH):
        children = [
            posixpath.split(folder) for folder in sorted(folders) if posixpath.basename(folder) not in ("", "..")
        ]
        for parent, name in children:
            if (
                not is_outside(parent) and parent and name.lower() in IMAGE_FOLDERS
            ):  # All of `night` belongs with `night/images`.
                tree.include(parent)
        folders = {parent for parent, _ in children}
        for parent in sorted(folders):
            for sibling in tree.subfolders(parent):
                if holds_labels(posixpath.basename(sibling)):
                    tree.include(sibling)


LAYOUT = Layout(
    find_labels=lambda tree, paths: paired_labels(tree, paths, _label_candidates(paths), _A_ROW),
    label_words="YOLO or Darknet .txt files named like the images",
    read=_read,
    source_endings=(*_YAML, *NAMES_FILES),
    source_words="a data YAML",
    describes=_is_data_yaml,
)
