"""Which label file belongs to which image, and which split a folder stands for."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from rayolo.datasets.problems import Kind, Problem
from rayolo.datasets.split_names import means_untrained, split_of_folder
from rayolo.ingest.dataset import Dataset, LabelFiles
from rayolo.ingest.readers.folders import holds_labels, place, splits_of_folders
from rayolo.ingest.readers.matching import folder_of, grouped, match_folders, match_moved, name_of, sole_namesakes
from rayolo.ingest.tree import Tree, images_among
from rayolo.runtime.storage.text import LFS_POINTER
from yolo_core.errors import InputError

_NO_LABEL = re.compile(r"(^|/)(readme|licen[cs]e|notes?|class|train|val|test)[a-z._ -]*$", re.IGNORECASE)
_ULTRALYTICS_OUTPUT = re.compile(r"(^|/)runs/(detect|segment|pose|obb)/")
_LABEL_STUDIO_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}(-|__)(?=[^/]+$)")
_SAMPLE_FILES, _HEAD_BYTES = 16, 1024


def key_of(path: str) -> str:
    folder, _, name = path.rpartition("/")
    return f"{place(folder)}/{name.rpartition('.')[0]}"


def pair(
    tree: Tree,
    images: Sequence[str],
    labels: Sequence[str],
    beside: bool | None = None,
    start: re.Pattern[bytes] | None = None,
) -> dict[str, str]:
    """image -> label file. Of two, the one whose folder has files in which `start` is found, or as `beside` says."""
    by_key: dict[str, str] = {}
    rivals: dict[str, list[str]] = defaultdict(list)
    for label in labels:
        if by_key.setdefault(key := key_of(label), label) is not label:
            rivals[key].append(label)
    by_folder = grouped(labels, folder_of) if rivals else {}

    @cache
    def has_labels(folder: str) -> bool:
        return start is None or any(_sample(tree, by_folder[folder], start).values())

    pairs = {}
    for image in images:
        if (key := key_of(image)) in rivals:
            files = [by_key[key], *rivals[key]]
            pairs[image] = _choose(
                tree, image, [file for file in files if has_labels(folder_of(file))] or files, beside
            )
        elif key in by_key:
            pairs[image] = by_key[key]
    return pair_loosely(images, labels, pairs) or _pair_with_originals(images, labels)


def _pair_with_originals(images: Sequence[str], labels: Sequence[str]) -> dict[str, str]:
    """Label Studio names a label file for its own copy of the image, which its export may lack."""
    renamed = grouped(filter(_LABEL_STUDIO_PREFIX.search, labels), lambda path: _LABEL_STUDIO_PREFIX.sub("", path))
    sole = {path: files[0] for path, files in renamed.items() if len(files) == 1}
    return {image: sole[path] for image, path in pair_loosely(images, list(sole), {}).items()} if sole else {}


def pair_loosely(images: Sequence[str], labels: Sequence[str], known: dict[str, str]) -> dict[str, str]:
    """`known`, and the pairs whose paths differ: in case, then in their folders' names, then in all but the name."""
    if not (unpaired := [image for image in images if image not in known]):
        return known
    claimed = set(known.values())
    pairs = known | sole_namesakes(unpaired, [label for label in labels if label not in claimed], place)
    pairs = match_moved(images, labels, match_folders(images, labels, pairs))
    return pairs or sole_namesakes(images, labels, split_of_folder)


def paired_labels(
    tree: Tree, paths: Sequence[str], labels: Sequence[str], start: re.Pattern[bytes] | None = None
) -> list[str]:
    """Those of `labels` that belong to an image, or else those named like one, so that ingest can say why not."""
    if not labels:
        return []
    if pairs := pair(tree, images := images_among(paths), labels, beside=True, start=start):
        return list(pairs.values())
    names = set(map(name_of, images))
    return [label for label in labels if name_of(label) in names]


def unclaimed_labels(tree: Tree, files: Iterable[str], pairs: Mapping[str, str], start: re.Pattern[bytes]) -> list[str]:
    """The files that no image has, less readmes and the like, in which `start` is not found.

    Of many in one folder, a sample speaks for all.
    """
    claimed = set(pairs.values())
    by_folder = grouped(sorted(file for file in files if file not in claimed), folder_of)
    served = set(map(folder_of, claimed)) if by_folder else set()
    found = []
    for folder, strays in by_folder.items():
        if folder in served and holds_labels(folder) and not any(map(_NO_LABEL.search, strays)):
            found += strays
            continue
        verdicts = _sample(tree, strays, start)
        usual = any(verdicts.values()) or (folder in served and len(_not_empty(tree, strays)) == len(verdicts))
        found += [file for file in strays if verdicts.get(file, usual)]
    return found


def _sample(tree: Tree, files: Sequence[str], start: re.Pattern[bytes]) -> dict[str, bool]:
    """For a few of the files, whether they are labels, or stand in the place of some."""
    full = _not_empty(tree, files)
    heads = {file: tree.head(file, _HEAD_BYTES) for file in full[:: len(full) // _SAMPLE_FILES + 1]}
    return {
        file: bool(start.search(head)) or head.startswith(LFS_POINTER) or file in tree.broken_links
        for file, head in heads.items()
    }


def _not_empty(tree: Tree, files: Sequence[str]) -> list[str]:
    return [file for file in files if tree.files[file][0] or file in tree.broken_links]


def _choose(tree: Tree, image: str, labels: list[str], beside: bool | None) -> str:
    folder = image.rpartition("/")[0]
    near = [label for label in labels if label.rpartition("/")[0] == folder]
    chosen = labels if beside is None else near if beside else [label for label in labels if label not in near]
    if len(labels) == 1 or len(chosen) == 1:
        return (chosen or labels)[0]
    option = ", or set data.layout=darknet for those beside the images or data.layout=yolo for the others"
    raise InputError(
        f"{tree.show(image)} has two label files, {labels[0]} and {labels[1]}. "
        f"Remove one{option if near and near[0].lower().endswith('.txt') else ''}."
    )


def splits_by_folder(tree: Tree, images: Sequence[str], pairs: Mapping[str, str]) -> dict[str, list[str]]:
    """For a dataset that does not list its splits. Folders with no labels, or only a model's, are left out."""
    labelled = {(folder_of(image), folder_of(label)) for image, label in pairs.items()}
    labelled = {folders for folders in labelled if not _ULTRALYTICS_OUTPUT.search(folders[0])} or labelled
    by_images, by_labels = (splits_of_folders({folders[side] for folders in labelled}) for side in (0, 1))
    default = split_of_folder(tree.root.name) or "train"
    if {"train", "trainval"} & {*by_images.values(), *by_labels.values()}:
        default = "train"
    splits = defaultdict(list)
    for image in images:
        if (folder := folder_of(image)) in by_images:
            name = by_images[folder] or (by_labels[folder_of(pairs[image])] if image in pairs else None)
            splits[name or default].append(image)
    return splits


def with_the_rest(
    tree: Tree, listed: Mapping[str, list[str]], images: Sequence[str], pairs: Mapping[str, str]
) -> dict[str, list[str]]:
    """The `listed` splits. Lists for `val` or `test` alone leave the other images to their folders."""
    splits = dict(listed)
    if not any(members and not means_untrained(name) for name, members in listed.items()):
        taken = {image for members in listed.values() for image in members}
        for name, members in splits_by_folder(tree, images, pairs).items():
            if not splits.get(name) and any(image in pairs and image not in taken for image in members):
                splits[name] = [image for image in members if image not in taken]
    return splits


def paired_dataset(
    splits: Mapping[str, Sequence[str]], pairs: Mapping[str, str], labels: LabelFiles, label_paths: Iterable[str]
) -> Dataset:
    """Number the images of `splits`, give `labels` their files, and report label files that fit no image or two."""
    images = list(dict.fromkeys(image for members in splits.values() for image in members))
    numbers = {image: number for number, image in enumerate(images)}
    labels.files = [pairs.get(image) for image in images]
    claimed = set(pairs.values())
    orphans = [label for label in label_paths if label not in claimed]
    problems = [Problem(Kind.ORPHAN_LABELS, label, None, "no image has this name; not used") for label in orphans]
    if len(claimed) < len(pairs):
        problems += [
            Problem(Kind.SHARED_LABELS, label, None, f"{count} images have this name; each gets these boxes")
            for label, count in Counter(labels.files).items()
            if label and count > 1
        ]
    numbered = {name: [numbers[image] for image in members] for name, members in splits.items() if members}
    unused = {image: label for image, label in pairs.items() if image not in numbers}
    return Dataset(images, numbered, labels, problems, unused_pairs=unused)
