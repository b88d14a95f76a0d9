"""Tells formats apart by how their files begin, in few reads however many files there are."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

from rayolo.ingest.tree import Tree, fold, images_among

HEAD_BYTES = 1 << 16
Test = Callable[[bytes], object]
_Item = TypeVar("_Item")
_SAMPLES, _SAMPLED_FOLDERS, _FEW_FILES = 3, 12, 256
_BLANK_BYTES = 5  # A byte order mark and a line break.


def annotation_files(tree: Tree, files: Sequence[str], test: Test) -> list[str]:
    """Those of `files` that pass `test`, for a format with one file for many images."""
    if not files or tree.named:
        return [file for file in files if test(tree.head(file, HEAD_BYTES))]
    stems = {image.rpartition(".")[0] for image in images_among(tree.files)}
    files = [file for file in files if file.rpartition(".")[0] not in stems]  # Other tools write one beside each image.
    if len(files) > _FEW_FILES:
        names = {stem.rpartition("/")[2] for stem in stems}
        files = [file for file in files if _stem(file) not in names]
    return [file for file in files if test(tree.head(file, HEAD_BYTES))]


def label_files(tree: Tree, files: Sequence[str], test: Test) -> list[str]:
    """Those of `files` in the folders whose files pass `test`, for a format with a file for each image."""
    folders = defaultdict(list)
    for file in files:
        folders[file.rpartition("/")[0]].append(file)
    names = {fold(_stem(image)) for image in images_among(tree.files)} if files else set()

    def passes(members: list[str]) -> bool:
        filled = [file for file in members if tree.files[file][0] > _BLANK_BYTES]
        # A folder of labels may hold a list or a readme too.
        samples = [file for file in spread(filled, 8 * _SAMPLES) if fold(_stem(file)) in names] or filled
        verdicts = [bool(test(tree.head(file, HEAD_BYTES))) for file in spread(samples, _SAMPLES)]
        return any(verdicts) and 2 * sum(verdicts) >= len(verdicts)

    groups = list(folders.values())
    if len(groups) > _SAMPLED_FOLDERS and not any(map(passes, spread(groups, _SAMPLED_FOLDERS))):
        return []
    found = {folder for folder, members in folders.items() if passes(members)}
    # Empty files fit every format, so a folder of them goes with those that are named like it or lie beside it.
    kin = {(side, folder.rpartition("/")[side]) for folder in found for side in (0, 2)}
    for folder, members in folders.items():
        is_kin = any((side, folder.rpartition("/")[side]) in kin for side in (0, 2))
        if is_kin and all(tree.files[file][0] <= _BLANK_BYTES for file in members):
            found.add(folder)
    return sorted(file for folder in found for file in folders[folder])


def spread(items: Sequence[_Item], count: int) -> list[_Item]:
    """At most `count`, evenly apart."""
    count = min(count, len(items))
    return [items[(2 * number + 1) * len(items) // (2 * count)] for number in range(count)]


def _stem(path: str) -> str:
    return path.rpartition("/")[2].rpartition(".")[0]
