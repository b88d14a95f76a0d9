"""What a folder's name says: which part of a dataset it is, and whether it holds images, labels or by-products."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from rayolo.datasets.split_names import (
    USUAL_SPLITS,
    means_validation,
    split_named_in,
    split_of_folder,
    usual_split_name,
    without_default_split,
    words_of,
)
from rayolo.ingest.tree import fold

IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages")
_LABEL_FOLDERS = ("labels", "label", "annotations", "annotation", "xml", "xmls")
_LABEL_WORD = (
    r"(?:label|lbl|annotation|annot|anno|ann|xml|txt|json|gt|groundtruth)s?|b?box(?:es)?|yolo(?:v\d+)?|voc|darknet"
)
_CONTENT = f"(?:{_LABEL_WORD}|(?:image|img|photo|picture|pic|frame|file)s?|jpe?g|png|obj|data|set)"
_SPLIT = "(trainval|train(?:ing)?|val(?:id(?:ation|ate)?)?|test(?:ing)?)"
_WORD = re.compile(f"{_CONTENT}{{0,2}}{_SPLIT}?{_CONTENT}{{0,2}}(\\d*)")
_HOLDS_LABELS = re.compile(f"{_SPLIT}?(?:{_LABEL_WORD}|obj){{1,2}}{_SPLIT}?")


class Signature(NamedTuple):
    """A folder less what it holds: `Night/Validation_Images` and `labels_yolo/valid/night` have the same."""

    split: str | None
    words: tuple[str, ...]


@lru_cache(maxsize=4096)
def place(folder: str) -> str:
    """A folder less the usual parts that say what it holds: `images/train` and `train/labels` are one place."""
    return "/".join(part for part in fold(folder).split("/") if part not in ("", *IMAGE_FOLDERS, *_LABEL_FOLDERS))


@lru_cache(maxsize=4096)
def signature(folder: str) -> Signature:
    splits, words = [], []
    for word in re.findall(r"[^\W_]+", fold(re.sub("(?<=[a-z])(?=[A-Z])", " ", without_default_split(folder)))):
        if not (match := _WORD.fullmatch(word)):
            words.append(word)
            continue
        splits += [usual_split_name(match[1])] if match[1] else []
        words += [match[2]] if match[2] else []
    return Signature(splits[-1] if splits else None, tuple(words))


def in_different_splits(folder: str, other: str) -> bool:
    return len({signature(folder).split, signature(other).split} - {None}) == 2


def may_be_output(labels: str, images: str) -> bool:
    """Labels for a test folder, in a folder such as `output` that is not named for it, may be a model's."""
    return signature(images).split == "test" and not signature(labels).split and bool(signature(labels).words)


def holds_labels(folder: str) -> bool:
    return any(map(_HOLDS_LABELS.fullmatch, words_of(folder)))


def with_word(word: re.Pattern[str], folders: Collection[str], anchors: Collection[str] = ()) -> set[str]:
    """The folders that have such a word in their path. A word that `anchors` have too is only a name."""
    names = {each for anchor in anchors for each in words_of(anchor)}
    return {folder for folder in folders if any(map(word.fullmatch, set(words_of(folder)) - names))}


def splits_of_folders(folders: Collection[str]) -> dict[str, str | None]:
    """Some names show a split only beside others: `cars_val` beside `cars_train`, and `holdout` beside anything."""
    splits = {folder: split_of_folder(folder) for folder in folders}
    uses = Counter(part for folder in folders for part in set(folder.split("/")))
    siblings: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for folder in [folder for folder, split in splits.items() if split is None]:
        for part in folder.split("/"):
            words = [word for word in words_of(part) if word not in ("dev", "challenge")]  # As in `test-dev`.
            if means_validation(part) and uses[part] < len(folders):
                splits[folder] = part
            elif split := split_named_in(" ".join(words)):
                siblings[tuple(word for word in words if usual_split_name(word) not in USUAL_SPLITS)][folder] = split
    for named in siblings.values():
        if {"train"} < set(named.values()):
            splits.update(named)
    return splits
