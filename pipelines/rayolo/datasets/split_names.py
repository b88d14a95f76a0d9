"""The split that a word, a file's name or a folder stands for."""

import re
from functools import lru_cache

USUAL_SPLITS = ("train", "val", "test", "trainval")
_FILLER_WORDS = {"obj", "data", "dataset", "set", "split", "images", "img", "labels", "annotations", "coco"}
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}


def split_named_in(name: str) -> str | None:
    """The split that a file name such as `instances_Valid2017` speaks of."""
    found = {_SPLIT_WORDS[w] for w in re.findall("[a-z]+", name.lower()) if w in _SPLIT_WORDS}
    return found.pop() if len(found) == 1 else None


@lru_cache(maxsize=4096)
def split_of_folder(folder: str) -> str | None:
    """By the innermost folder named for a split: `val2017` and `obj_train_data` are, `test_tube` is not."""
    for part in reversed(folder.lower().split("/")):
        words = set(re.findall("[a-z]+", part)) - _FILLER_WORDS
        if len(words) == 1 and (split := _SPLIT_WORDS.get(words.pop())):
            return split
    return None


def usual_split_name(name: str) -> str:
    """`val` for `valid` or `Validation`, and so on; any other name as it is."""
    return _SPLIT_WORDS.get(name.lower(), name)
