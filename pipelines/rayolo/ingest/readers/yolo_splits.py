"""The splits of a YOLO or Darknet dataset, from the keys of its own file or from the lists in it."""

import posixpath
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from rayolo.datasets.problems import Kind, Problem
from rayolo.datasets.split_names import USUAL_SPLITS, means_untrained, split_named_in, split_of_folder, usual_split_name
from rayolo.ingest.readers.folders import IMAGE_FOLDERS, holds_labels, signature
from rayolo.ingest.readers.matching import folder_of
from rayolo.ingest.readers.paths import LIST_SUFFIXES, Resolver
from rayolo.ingest.tree import Tree, images_among, with_suffix
from rayolo.runtime.storage.text import LFS_POINTER
from yolo_core.errors import InputError

_OTHER_KEYS = ("path", "names", "labels", "backup", "results", "download")
_MOST_LISTS_IN_A_FOLDER = 100


class SplitFinder:
    def __init__(self, tree: Tree, path: str, resolver: Resolver, preference: str) -> None:
        self._tree, self._path, self._resolver, self._preference = tree, path, resolver, preference
        self._problems: list[Problem] = []
        self.listed: set[str] = set()
        """The splits that list files gave."""

    def problems(self) -> list[Problem]:
        """Each once, though one list may serve two splits."""
        return list({problem[:4]: problem for problem in reversed(self._problems)}.values())[::-1]

    def described(self, document: Mapping[str, Any], optional: Sequence[str]) -> dict[str, list[str]]:
        """By the keys of a YAML or .data file. The splits in `optional` may lead to no image."""
        where = self._tree.show(self._path)
        splits: dict[str, list[str]] = {}
        for key in sorted(document, key=lambda key: usual_split_name(key) not in USUAL_SPLITS):
            name, paths = usual_split_name(key), document[key] if isinstance(document[key], list) else [document[key]]
            if name not in USUAL_SPLITS and not (paths and all(self._is_subset(key, path) for path in paths)):
                continue
            if name in splits:
                raise InputError(f"{where}: the split `{name}` is given twice, under two spellings. Keep one.")
            if not all(isinstance(path, str) for path in paths):
                raise InputError(f"{where}: `{key}` must be a folder, a list file, or a list of those.")
            required = name in USUAL_SPLITS and name not in optional
            splits[name] = [image for path in paths for image in self._images(key, name, path, required)]
        return splits

    def unmentioned(self, splits: Mapping[str, list[str]]) -> dict[str, list[str]]:
        """Folders such as `test` beside the file, which older exports leave out of it."""
        extra: dict[str, list[str]] = {}
        tree, home = self._tree, folder_of(self._path)
        if lacking := [name for name in ("val", "test") if not splits.get(name)]:
            beside = tree.subfolders(home)
            inner = [
                each
                for folder in beside
                if posixpath.basename(folder).lower() in IMAGE_FOLDERS
                for each in tree.subfolders(folder)
            ]
            for folder in (*beside, *inner):
                if (name := split_of_folder(posixpath.basename(folder))) in lacking and not holds_labels(
                    posixpath.basename(folder)
                ):
                    extra.setdefault(name, []).extend(images_among(tree.under(folder)))
        taken = {image for members in splits.values() for image in members} if extra else set()
        return {name: [image for image in images if image not in taken] for name, images in extra.items()}

    def in_lists(self, texts: Collection[str]) -> dict[str, list[str]]:
        """From lists such as train.txt that no file refers to, and the other lists beside them."""
        named = {text: split_named_in(posixpath.basename(text)) for text in sorted(texts)}
        lists = {text: name for text, name in named.items() if name and self._is_list(text)}
        for folder in sorted(set(map(folder_of, lists))):
            others = [text for text, name in named.items() if not name and folder_of(text) == folder]
            if len(others) <= _MOST_LISTS_IN_A_FOLDER:
                lists |= {text: posixpath.basename(text)[:-4] for text in others if self._is_list(text)}
        splits: dict[str, list[str]] = {}
        for text, name in lists.items():
            resolver = Resolver(self._tree, text, self._preference)
            missing: list[Problem] = []
            splits.setdefault(name, []).extend(found := resolver.listed_images(text, missing, name))
            if name in USUAL_SPLITS or (found and not means_untrained(name)):  # Others may be lists of anything.
                self._problems += missing
        self.listed |= set(splits)
        return splits

    def _images(self, key: str, name: str, written: str, required: bool) -> list[str]:
        missing: list[Problem] = []
        images = self._resolver.images(written, missing, name, search=name != "test")
        claim = f"`{key}` is {written}"
        if with_suffix([written], *LIST_SUFFIXES):
            self.listed.add(name)
        if not images and required:
            broken = [f"{link} is a link to nothing" for link in self._tree.broken_folders]
            example = next((f" ({each})" for each in (*missing, *broken)), "")
            raise InputError(
                f"{self._tree.show(self._path)}: {claim}, but no images are there{example}. Correct the path or, "
                f"if they are outside {self._tree.root}, give a folder above both as the source."
            )
        if not images and (name in USUAL_SPLITS or missing):
            self._problems.append(Problem(Kind.MISSING_SPLIT, self._path, None, f"{claim}, where no images are"))
        # A test set that was never downloaded costs no labels.
        self._problems += missing if images or name == "val" or not means_untrained(name) else []
        return images

    def _is_subset(self, key: str, value: Any) -> bool:
        """Whether a key of the user's own, as CVAT writes for each subset, leads to images."""
        if key in _OTHER_KEYS or not isinstance(value, str):
            return False
        if with_suffix([value], *LIST_SUFFIXES):
            return (file := self._resolver.file(value)) is not None and self._is_list(file)
        # Any other path could be that of a whole disk, which must not be listed on a guess.
        parts, words = value.lower().replace("\\", "/").split("/"), set(signature(key).words)
        return bool(words) and ("images" in parts or words <= set(signature(value).words)) and len(value) < 1024

    def _is_list(self, file: str) -> bool:
        head = self._tree.head(file, 4096)
        if head.startswith(LFS_POINTER) or file in self._tree.broken_links:  # Reading it will say what is wrong.
            return usual_split_name(posixpath.basename(file)[:-4]) in USUAL_SPLITS
        return bool(images_among(head.decode(errors="replace").split()))


def without_idle_subsets(splits: Mapping[str, list[str]], pairs: Mapping[str, str]) -> dict[str, list[str]]:
    """Less the subsets that bring no labelled image of their own, such as a list of everything."""
    if all(name in USUAL_SPLITS for name in splits):
        return dict(splits)
    usual = {image for name in USUAL_SPLITS for image in splits.get(name, ())}
    return {
        name: members
        for name, members in splits.items()
        if name in USUAL_SPLITS or any(image in pairs and image not in usual for image in members)
    }
