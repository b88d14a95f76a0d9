"""The class names of a YOLO or Darknet dataset."""

import posixpath
from collections.abc import Sequence
from typing import Any

from rayolo.config.class_map import tidy_name
from rayolo.ingest import limits
from rayolo.ingest.tree import Tree
from rayolo.runtime.storage.text import decode_text
from yolo_core.errors import InputError

NAMES_FILES = (".names", "/classes.txt", "/labels.txt", "/_darknet.labels")


def is_names_file(path: str) -> bool:
    return f"/{path}".lower().endswith(NAMES_FILES)


def read_names(tree: Tree, path: str) -> dict[int, str]:
    return dict(enumerate(parse_names(tree.read(path, limits.MAX_LABEL_BYTES), tree.show(path))))


def parse_names(data: bytes, where: str) -> tuple[str, ...]:
    names = tuple(map(tidy_name, decode_text(data, where).rstrip().splitlines())) or ("",)
    if "" in names:
        raise InputError(
            f"{where}, line {names.index('') + 1}: a blank line, which may or may not count as a class. "
            "Give one name a line, in the order of the ids."
        )
    return names


def find_names(tree: Tree, paths: Sequence[str]) -> tuple[dict[int, str] | None, str]:
    """The names, and the file they are from. labelImg leaves one in every folder, with the classes it had by then."""
    found = {path: read_names(tree, path) for path in paths if is_names_file(path)}
    if not found:
        return None, ""
    longest = max(found, key=lambda path: len(found[path]))
    for other, names in found.items():
        if not names.items() <= found[longest].items():
            folders = [tree.show(posixpath.dirname(file)) for file in (longest, other)]
            fix = "Remove one." if folders[0] == folders[1] else "Give each folder as a source, to merge them by name."
            raise InputError(f"{tree.show(longest)} and {tree.show(other)} name different classes. {fix}")
    return found[longest], longest


def names_in_yaml(value: Any, where: str) -> dict[int, str]:
    """From a list, or from a map of ids to names."""
    if isinstance(value, list):
        value = {str(number): name for number, name in enumerate(value)}
    if not isinstance(value, dict) or not value or not all(isinstance(n, str) and n.strip() for n in value.values()):
        raise InputError(f"{where}: `names` must be a list of names, such as [cat, dog], or a map such as {{0: cat}}.")
    names = {int(key): tidy_name(name) for key, name in value.items() if key.isdecimal() and len(key) < 10}
    if len(names) != len(value):
        raise InputError(f"{where}: the keys of `names` must be different whole numbers, as in {{0: cat, 1: dog}}.")
    return dict(sorted(names.items()))


def check_count(stated: Any, names: dict[int, str], where: str, key: str) -> None:
    if stated and str(stated).removesuffix(".0") != str(len(names)):
        raise InputError(f"{where}: `{key}` is {stated}, but {len(names)} classes are named. Correct one of them.")
