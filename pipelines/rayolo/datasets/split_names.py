"""The split that a word, a file's name or a folder stands for."""

import re
from functools import lru_cache

USUAL_SPLITS = ("train", "val", "test", "trainval")
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}
_FILLER = "(?:obj|data|set|split|coco|(?:image|img|photo|picture|pic|frame|label|annotation|anno|ann)s?)"
# One word of a folder's name, perhaps several with no gap, as in `trainimages`.
_FOLDER_WORD = re.compile(f"{_FILLER}{{0,2}}({'|'.join(_SPLIT_WORDS)})?{_FILLER}{{0,2}}")
_VALIDATION_WORDS = re.compile(r"\b(eval|evaluation|hold ?out|held ?out|dev)\b")
_UNTRAINED_WORDS = re.compile(
    r"\b((mini)?(val|valid|validation|test|testing)(set|dev)?|benchmark|bad|broken|corrupt(ed)?|unlabell?ed|unused"
    r"|exclude|(exclud|ignor|remov|delet)ed?|(reject|discard)(ed)?|skip(ped)?)\b"
)


def words_of(name: str) -> list[str]:
    """The runs of letters in `nightTrain_2`: night and train."""
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_named_in(name: str) -> str | None:
    """The split that a file name such as `instances_Valid2017` speaks of."""
    found = {_SPLIT_WORDS[w] for w in re.findall("[a-z]+", name.lower()) if w in _SPLIT_WORDS}
    return found.pop() if len(found) == 1 else None


@lru_cache(maxsize=4096)
def split_of_folder(folder: str) -> str | None:
    """By the innermost folder named for a split: `val2017` and `TrainImages` are, `test_tube` is not."""
    for part in reversed(without_default_split(folder).lower().split("/")):
        matches = [_FOLDER_WORD.fullmatch(word) for word in re.findall("[a-z]+", part)]
        found = {match[1] for match in matches if match and match[1]}
        if all(matches) and len(found) == 1:
            return _SPLIT_WORDS[found.pop()]
    return None


def without_default_split(folder: str) -> str:
    """CVAT exports any task as `obj_train_data`, so in `val/obj_train_data` it is the outer name that counts."""
    outer, default, inner = folder.partition("/obj_train_data")
    return outer + inner if default and split_of_folder(outer) else folder


def means_validation(name: str) -> bool:
    """Whether a name such as `eval` or `holdout_images` stands for `val` in a dataset that has none."""
    words = " ".join(words_of(name))
    rest = _VALIDATION_WORDS.sub("", words)
    return rest != words and all(re.fullmatch(f"{_FILLER}+", word) for word in rest.split())


def means_untrained(name: str) -> bool:
    """Whether a subset's name, such as `test_hard` or `excluded`, shows that it is not for training."""
    words = " ".join(words_of(name))
    return "train" not in words and bool(_UNTRAINED_WORDS.search(words) or _VALIDATION_WORDS.search(words))


def usual_split_name(name: str) -> str:
    """`val` for `valid` or `Validation`, and so on; any other name as it is."""
    return _SPLIT_WORDS.get(name.lower(), name)
