"""YOLO and Darknet datasets: a text file of boxes for each image, under a data YAML, a .data file or neither."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any

from rayolo.config.data import DataSettings
from rayolo.datasets.holdout import USUAL_SPLITS, split_named_in, split_of_folder, usual_split_name
from rayolo.datasets.problems import Kind, Problem
from rayolo.ingest import limits
from rayolo.ingest.dataset import Dataset, LabelFiles
from rayolo.ingest.readers.class_names import check_count, find_names, is_names_file, names_in_yaml, read_names
from rayolo.ingest.readers.pairing import IMAGE_FOLDERS, pair, paired_dataset, place, splits_by_folder
from rayolo.ingest.readers.paths import Resolver
from rayolo.ingest.readers.yolo_rows import parse_keypoint_rows, parse_rows
from rayolo.ingest.tree import Tree, images_among, with_suffix
from rayolo.runtime.storage.text import MAX_YAML_BYTES, parse_yaml
from yolo_core.errors import InputError

_YAML_NULLS = ("", "~", "null", "Null", "NULL", "None")
_BESIDE = {"darknet": True, "yolo": False}


def is_data_yaml(tree: Tree, path: str) -> bool:
    head = tree.head(path, MAX_YAML_BYTES)
    keys = set(re.findall(rb"""\b(names|nc|train|val)["']?\s*:""", head))
    return b"names" in keys or (b"train" in keys and len(keys) > 1 and b"source" not in head)


def is_darknet_data(tree: Tree, path: str) -> bool:
    return bool(re.search(rb"\b(names|train)\s*=", tree.head(path, 4096)))


def read_data_yaml(tree: Tree, path: str, settings: DataSettings) -> Dataset:
    where = tree.show(path)
    document = parse_yaml(tree.read(path, MAX_YAML_BYTES), where, as_text=True)
    if not isinstance(document, dict):
        raise InputError(f"{where}: expected keys such as `train`, `val` and `names`.")
    document = {key.lower(): value for key, value in document.items() if value not in _YAML_NULLS}
    base = document.get("path", "")
    if not isinstance(base, str):
        raise InputError(f"{where}: `path` must be one folder.")
    resolver = Resolver(tree, path, settings.paths, base)
    labels = LabelFiles(parse_keypoint_rows if "kpt_shape" in document else parse_rows, [], in_pixels=False)
    names = document.get("names")
    if isinstance(names, str) and names.lower().endswith((".txt", ".names")):
        _name_from_file(tree, labels, resolver, names, where)
    elif names is not None:
        labels.names_by_id, labels.names_file = names_in_yaml(names, where), path
    if labels.names_by_id:
        check_count(document.get("nc"), labels.names_by_id, where, "nc")
    # Roboflow writes a path for every split, even one that it did not export.
    optional = ("val", "test") if "roboflow" in document else ("test",)
    return _read_configured(tree, path, document, resolver, labels, optional, settings)


def read_darknet_data(tree: Tree, path: str, settings: DataSettings) -> Dataset:
    where, document = tree.show(path), {}
    for number, line in enumerate(tree.lines(path, limits.MAX_LABEL_BYTES), 1):
        if line and not line.startswith(("#", ";")):
            key, equals, value = (part.strip() for part in line.partition("="))
            if not equals or key.lower() in document:
                raise InputError(f"{where}, line {number}: expected `key = value`, with each key once.")
            document[key.lower()] = re.sub(r"\s+#.*", "", value)
    document = {key: value for key, value in document.items() if value}
    resolver = Resolver(tree, path, settings.paths)
    labels = LabelFiles(parse_rows, [], in_pixels=False)
    if "names" in document:
        _name_from_file(tree, labels, resolver, document["names"], where)
        check_count(document.get("classes"), labels.names_by_id or {}, where, "classes")
    # The stock obj.data names a validation list that labelling tools never write.
    return _read_configured(tree, path, document, resolver, labels, ("val", "test"), settings)


def read_bare(tree: Tree, settings: DataSettings, labels: LabelFiles | None = None) -> Dataset:
    """With nothing to say where the splits are, they come from lists such as train.txt, or from folder names."""
    paths = tree.under("")
    labels = labels or LabelFiles(parse_rows, [], in_pixels=False)
    images, texts = images_among(paths), label_candidates(paths)
    pairs = pair(tree, images, texts, _BESIDE.get(settings.layout))
    problems: list[Problem] = []
    splits: dict[str, list[str]] = {}
    claimed = set(pairs.values())
    for text in texts:
        name = None if text in claimed else split_named_in(posixpath.basename(text))
        if name and images_among(tree.head(text, 4096).decode(errors="replace").split()):
            splits.setdefault(name, []).extend(Resolver(tree, text, settings.paths).listed_images(text, problems))
    return _finish(tree, splits or splits_by_folder(tree, images, pairs), pairs, texts, labels, problems)


def label_candidates(paths: Sequence[str]) -> list[str]:
    return [path for path in with_suffix(paths, ".txt") if not is_names_file(path) and "ImageSets/" not in path]


def _name_from_file(tree: Tree, labels: LabelFiles, resolver: Resolver, written: str, where: str) -> None:
    if (file := resolver.file(written)) is None:
        raise InputError(f"{where}: the class names are in {written}, which is not there.")
    labels.names_by_id, labels.names_file = read_names(tree, file), file


def _read_configured(
    tree: Tree,
    path: str,
    document: Mapping[str, Any],
    resolver: Resolver,
    labels: LabelFiles,
    optional: Sequence[str],
    settings: DataSettings,
) -> Dataset:
    where = tree.show(path)
    problems: list[Problem] = []
    splits: dict[str, list[str]] = {}
    for key, value in document.items():
        if (name := usual_split_name(key)) not in USUAL_SPLITS:
            continue
        if name in splits:
            raise InputError(f"{where}: the split `{name}` is given twice, under two spellings. Keep one.")
        splits[name] = []
        for written in value if isinstance(value, list) else [value]:
            if not isinstance(written, str):
                raise InputError(f"{where}: `{key}` must be a folder, a list file, or a list of those.")
            if found := _images_at(tree, resolver, written, problems):
                splits[name] += found
            elif name in optional:
                problems.append(Problem(Kind.MISSING_SPLIT, path, None, f"`{key}` is {written}, where no images are"))
            else:
                example = f" ({problems[-1]})" if problems else ""
                raise InputError(f"{where}: `{key}` is {written}, but no images are there{example}. Correct the path.")
    if not splits:
        return read_bare(tree, settings, labels)
    extra = _unmentioned_splits(tree, posixpath.dirname(path), splits)
    used = [image for members in (*splits.values(), *extra.values()) for image in members]
    for folder in {image.rpartition("/")[0] for image in used}:
        _list_labels_of(tree, folder)
    listed = dict.fromkeys(used)
    others = [file for file in tree.files if file not in listed]
    texts = label_candidates(others)
    pairs = pair(tree, [*listed, *images_among(others)], texts, _BESIDE.get(settings.layout))
    splits |= {name: members for name, members in extra.items() if any(image in pairs for image in members)}
    return _finish(tree, splits, pairs, texts, labels, problems)


def _images_at(tree: Tree, resolver: Resolver, written: str, problems: list[Problem]) -> list[str]:
    if written.lower().endswith((".txt", ".list")):
        file = resolver.file(written)
        return [] if file is None else resolver.listed_images(file, problems)
    folder = resolver.folder(written)
    return [] if folder is None else images_among(tree.under(folder))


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


def _finish(
    tree: Tree,
    splits: Mapping[str, list[str]],
    pairs: Mapping[str, str],
    texts: Sequence[str],
    labels: LabelFiles,
    problems: list[Problem],
) -> Dataset:
    if labels.names_by_id is None:
        labels.names_by_id, labels.names_file = find_names(tree, sorted(tree.files))
    # A stray text file is a lost label only where labels are, and not if it is a list or a readme.
    claimed = set(pairs.values())
    places = {place(folder) for folder in {label.rpartition("/")[0] for label in claimed}}
    strays = [
        text
        for text in sorted(set(texts) - claimed)
        if place(posixpath.dirname(text)) in places
        and not split_of_folder(posixpath.basename(text)[:-4])
        and "readme" not in text.lower()
    ]
    dataset = paired_dataset(splits, pairs, labels, strays)
    dataset.problems += dict.fromkeys(problems)  # One list may serve two splits.
    return dataset
