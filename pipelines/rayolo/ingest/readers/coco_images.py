"""Finds the images of a COCO file, which names them but does not say in which folder they are."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence

from rayolo.datasets.split_names import split_of_folder
from rayolo.ingest.tree import Tree, fold
from yolo_core.errors import InputError


class ImageFinder:
    def __init__(self, tree: Tree, images: Sequence[str]) -> None:
        self._tree = tree
        self._names: dict[str, set[str]] = defaultdict(set)
        self._only: dict[str, str | None] = {}
        for image in images:
            folder, _, name = image.rpartition("/")
            self._names[folder].add(name := fold(name))
            self._only[name] = None if name in self._only else image
        self._by_tail: dict[str, list[str]] = defaultdict(list)
        for folder in self._names:
            for tail in _tails(folder):
                self._by_tail[tail].append(folder)

    def find(self, file: str, split: str | None, file_names: Sequence[str]) -> list[str | None]:
        """Names written with one folder are looked for in one folder, so a namesake elsewhere is not taken."""
        parts = [name.replace("\\", "/").rpartition("/") for name in file_names]
        wanted = defaultdict(set)
        for written, _, name in parts:
            wanted[written].add(fold(name))
        folders = {written: self._folder(file, split, written, names) for written, names in wanted.items()}
        return [self._image(folders[written], written, name) for written, _, name in parts]

    def _image(self, folder: str | None, written: str, name: str) -> str | None:
        if folder is None:
            return None
        if image := self._tree.find(f"{folder}/{name}" if folder else name):
            return image
        # Bare names may be spread over the subfolders of a split.
        image = None if written else self._only.get(fold(name))
        return image if image and split_of_folder(posixpath.dirname(image)) == split_of_folder(folder) else None

    def _folder(self, file: str, split: str | None, written: str, names: set[str]) -> str | None:
        home = posixpath.dirname(file)
        for tail in _tails(written):
            ranked = sorted(
                (
                    split is not None and split_of_folder(folder) == split,
                    len(posixpath.commonprefix([folder.split("/"), home.split("/")])),
                    posixpath.basename(folder) in posixpath.basename(file)[:-5].split("_"),
                    found,
                    folder,
                )
                for folder in self._by_tail.get(tail, ())
                if (found := len(names & self._names[folder]))
            )
            rivals = [rank[-1] for rank in ranked if rank[:-1] == ranked[-1][:-1]]
            if len(rivals) > 1 and names & self._names[rivals[0]] & self._names[rivals[1]]:
                raise InputError(
                    f"The images of {self._tree.show(file)} could be those in {rivals[0] or '.'} or in {rivals[1]}. "
                    "Put the file in the right folder, or the folder's name in each file_name."
                )
            if ranked:
                return rivals[0]
            if tail and tail in self._by_tail:
                return None  # The folder is there and the images are not.
        return None


def _tails(folder: str) -> list[str]:
    parts = [part for part in fold(folder).split("/") if part not in ("", ".", "..")][-16:]
    return ["/".join(parts[start:]) for start in range(len(parts) + 1)]
