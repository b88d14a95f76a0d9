"""Matches files to images of the same name where the folders' paths do not simply agree."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence

from rayolo.ingest.readers.folders import Signature, in_different_splits, may_be_output, place, signature, with_word
from rayolo.ingest.tree import fold
from rayolo.ingest.unread import ANY_IMAGE_SUFFIXES

_INNER_SUFFIXES = (*ANY_IMAGE_SUFFIXES, ".txt", ".xml")
_LEAST_TELLING_NAME = 5  # Shorter names are counters, which start again in each folder.
_BY_PRODUCT = re.compile(
    r"masks|vis|viz|visuali[sz](ed|ations?)|previews?|overlays?|thumb(nail)?s|runs"
    r"|pred(s|ict|icted|ictions?)?|detections|inference|backup|bak"
)
_BY_PRODUCT_OR_SUBJECT = re.compile(r"mask|seg|segmentation|depth|crops")


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def name_of(path: str) -> str:
    """The same for `x/A.jpg`, `y/a.txt`, `a.jpg.txt` and `a.txt.txt`."""
    name = fold(path.rpartition("/")[2])
    stem = name.rpartition(".")[0] or name
    return stem.rpartition(".")[0] if stem.endswith(_INNER_SUFFIXES) else stem


def place_and_name(path: str) -> str:
    return f"{place(folder_of(path))}/{name_of(path)}"


def grouped(paths: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for path in paths:
        found[key(path)].append(path)
    return found


def is_telling(name: str) -> bool:
    return len(name) >= _LEAST_TELLING_NAME


def by_products(paths: Sequence[str], anchors: Collection[str]) -> set[str]:
    """The folders of masks, pictures of boxes or a model's output, by words that the folders `anchors` lack.

    `mask` may as well be a class, so such a folder must also repeat names from the others.
    """
    folders = set(map(folder_of, paths))
    found = with_word(_BY_PRODUCT, folders, anchors)
    if doubtful := with_word(_BY_PRODUCT_OR_SUBJECT, folders, anchors):
        originals = {
            name_of(path) for path in paths if folder_of(path) not in doubtful and folder_of(path) not in found
        }
        found |= {folder_of(path) for path in paths if folder_of(path) in doubtful and name_of(path) in originals}
    return found


def sole_namesakes(images: Iterable[str], files: Iterable[str], key: Callable[[str], Hashable]) -> dict[str, str]:
    """image -> file, where no other image or file has their name in a folder with the same `key`."""
    sides: list[dict[Hashable, str | None]] = [{}, {}]
    for side, paths in zip(sides, (images, files), strict=True):
        for path in paths:
            where = key(folder_of(path)), name_of(path)
            side[where] = None if where in side else path
    return {image: file for where, image in sides[0].items() if image and (file := sides[1].get(where))}


def match_folders(images: Sequence[str], files: Sequence[str], known: Mapping[str, str]) -> dict[str, str]:
    """`known`, and more pairs of image and file: from folders with one signature, then from those that share words."""
    pairs = dict(known)
    if not _may_pair(images, files, pairs):
        return pairs
    images, files = _without_by_products(images, files)
    image_names, file_names = _names(images), _names(files)
    shared = shared_words(image_names, file_names)
    for key in (signature, shared):
        claimed = set(pairs.values())
        partners = {(folder_of(image), folder_of(file)) for image, file in pairs.items()}
        settled = {signature(folder).split for folder, _ in partners}
        serving = {folder for _, folder in partners}
        free = sole_namesakes([i for i in images if i not in pairs], [f for f in files if f not in claimed], key)
        by_folders: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        for image, file in free.items():
            by_folders[folder_of(image), folder_of(file)][image] = file
        for (one, other), found in by_folders.items():
            # `photos` and `saved` belong together, but not `day` and `night` beside a `dusk` that has its own labels.
            unrelated = not key(one).words and signature(one).words and signature(other).words
            apart = in_different_splits(one, other) or (unrelated and signature(one).split in settled)
            apart = apart or (bool(settled) and other not in serving and may_be_output(other, one))
            # Where most of the names that they share have partners, one folder is a copy or an older version.
            copy = 2 * len(found) <= len(image_names[one] & file_names[other])
            if (one, other) in partners or not (apart or copy):
                pairs |= found
    return pairs


def match_moved(images: Sequence[str], files: Sequence[str], known: Mapping[str, str]) -> dict[str, str]:
    """`known`, and the pairs from any two folders if names identify images: some were moved without their labels."""
    if not _may_pair(images, files, known):
        return dict(known)
    images, files = _without_by_products(images, files)
    names = set(map(name_of, images))
    found = sole_namesakes(images, files, lambda folder: None)
    if len(names) < len(images) or len(found) < sum(name_of(file) in names for file in files):
        return dict(known)
    return {
        image: file
        for image, file in found.items()
        if is_telling(name_of(image)) and not may_be_output(folder_of(file), folder_of(image))
    } | dict(known)


def shared_words(folders: Iterable[str], others: Iterable[str]) -> Callable[[str], Signature]:
    """A signature with only the words that both sides use: `raw/clip1` and `saved/clip1` are `clip1`."""
    one, other = (
        {word for split, words in map(signature, side) for word in (split, *words)} for side in (folders, others)
    )
    shared = one & other

    def key(folder: str) -> Signature:
        split, words = signature(folder)
        return Signature(split if split in shared else None, tuple(word for word in words if word in shared))

    return key


def _may_pair(images: Sequence[str], files: Sequence[str], pairs: Mapping[str, str]) -> bool:
    claimed = set(pairs.values())
    free = {name_of(file) for file in files if file not in claimed}
    return bool(free) and any(name_of(image) in free for image in images if image not in pairs)


def _without_by_products(images: Sequence[str], files: Sequence[str]) -> tuple[list[str], list[str]]:
    left_out = by_products(images, set(map(folder_of, files))) | by_products(files, set(map(folder_of, images)))
    return [i for i in images if folder_of(i) not in left_out], [f for f in files if folder_of(f) not in left_out]


def _names(paths: Iterable[str]) -> dict[str, set[str]]:
    names = defaultdict(set)
    for path in paths:
        names[folder_of(path)].add(name_of(path))
    return names
