"""Finds what a dataset's own files refer to, though the paths were written on another machine."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from rayolo.datasets.problems import Kind, Problem
from rayolo.datasets.split_names import split_of_folder
from rayolo.ingest import limits
from rayolo.ingest.tree import Tree, images_among, is_outside
from yolo_core.errors import InputError

_MAX_PARTS = 64
# Each try may be a request, so a folder that is nowhere is not looked for once for each of its images.
_TRIES_PER_FOLDER = 20


class Resolver:
    """Resolves paths written in `file`, which are relative to its folder or to `base` within that."""

    def __init__(self, tree: Tree, file: str, preference: str, base: str = "") -> None:
        self._tree, self._file, self._preference = tree, file, preference
        self._folder = posixpath.dirname(file)
        self._base = _tidy(base)

    def file(self, written: str, near: str | None = None) -> str | None:
        return self._resolve(_tidy(written), self._tree.find, near)

    def images(self, written: str, problems: list[Problem]) -> list[str]:
        """Those in a folder, or those that a list file names."""
        if written.lower().endswith((".txt", ".list")):
            return [] if (file := self.file(written)) is None else self.listed_images(file, problems)
        folder = self._resolve(_tidy(written), lambda path: path if images_among(self._tree.under(path)) else None)
        return [] if folder is None else images_among(self._tree.under(folder))

    def listed_images(self, list_file: str, problems: list[Problem]) -> list[str]:
        """The images that a list file names, one a line. Those that are not there become problems."""
        tree, images = self._tree, []
        folders: dict[str, str] = {}
        tries: Counter[str] = Counter()
        for number, line in enumerate(tree.lines(list_file, limits.MAX_LIST_BYTES), 1):
            if not line or (line.startswith("#") and not images_among([line])):
                continue
            written, _, name = _tidy(line).rpartition("/")
            image = None
            if written in folders:
                image = tree.find(posixpath.join(folders[written], name))
            elif tries[written] < _TRIES_PER_FOLDER:
                tries[written] += 1
                if image := self.file(line, near=posixpath.dirname(list_file)):
                    folders[written] = posixpath.dirname(image)
                    tree.include(folders[written])
            if image:
                images.append(image)
            else:
                problems.append(Problem(Kind.MISSING_IMAGE, list_file, number, f"{line} is not there"))
        return images

    def _resolve(self, written: str, find: Callable[[str], str | None], near: str | None = None) -> str | None:
        tree = self._tree
        folders = [self._folder] if near is None else [near, self._folder]
        meant = [tree.join(tree.join(self._folder, self._base), written), *(tree.join(f, written) for f in folders)]
        if near is not None and written.startswith("./"):
            meant.insert(0, tree.join(near, written))

        def first(paths: Sequence[str] | Iterator[str]) -> str | None:
            return next((found for path in paths if (found := find(path)) is not None), None)

        if not is_outside(meant[0]) and (exact := find(meant[0])) is not None:
            return exact
        inside = first([path for path in meant if not is_outside(path)])
        if inside is not None and not is_outside(meant[0]):
            return inside
        if inside is None:
            tails = _tails(posixpath.join(self._base, written))
            inside = first(tree.join(folder, tail) for tail in tails for folder in dict.fromkeys([*folders, ""]))
        if inside is None:
            # Trainers are often run from the folder above the file, and its paths written from there.
            above = tree.join(self._folder, posixpath.join("..", written))
            return first([*filter(is_outside, meant), *([above] if tree.named or not is_outside(above) else [])])
        # In a bucket the reader may not be allowed to look outside the source, so it does only when told to.
        look = self._preference == "as-written" or (self._preference == "auto" and tree.root.is_local)
        outside = find(meant[0]) if look and is_outside(meant[0]) else None
        if outside is None or tree.same(inside, outside):
            return inside
        if self._preference == "as-written":
            return outside
        raise InputError(
            f"{tree.show(self._file)}: {written} could be {tree.show(inside)} or {tree.show(outside)}. "
            "Choose with --set data.paths=inside or --set data.paths=as-written."
        )


def _tidy(written: str) -> str:
    return re.sub(r"^[A-Za-z]:/", "/", written.strip().strip('"').replace("\\", "/").replace("\0", ""))


def _tails(written: str) -> Iterator[str]:
    """Ever shorter ends of a path. `valid/images` may become `val/images`, but never just `images`."""
    parts = [part for part in written.split("/") if part not in ("", ".", "..")][-_MAX_PARTS:]
    # Only the last parts speak of the split: /home/test/data/images is no test set.
    split = split_of_folder("/".join(parts[-2:]))
    for start in range(len(parts)):
        tail = parts[start:]
        if split and split_of_folder("/".join(tail)) != split:
            return
        yield "/".join(tail)
        for old, new in (("val", "valid"), ("valid", "val")):
            if old in tail:
                yield "/".join(new if part == old else part for part in tail)
