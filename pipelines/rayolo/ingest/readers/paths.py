"""Finds what a dataset's own files refer to, though the paths were written on another machine."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence

from rayolo.datasets.problems import Kind, Problem
from rayolo.datasets.split_names import split_of_folder
from rayolo.ingest import limits
from rayolo.ingest.readers.folders import holds_labels, signature
from rayolo.ingest.readers.matching import folder_of, match_folders, name_of
from rayolo.ingest.tree import Tree, fold, images_among, is_outside
from rayolo.ingest.unread import ANY_IMAGE_SUFFIXES
from yolo_core.errors import InputError

LIST_SUFFIXES = (".txt", ".list")
_PATH_AND_MORE = re.compile(rf"(.*?(?:{'|'.join(map(re.escape, ANY_IMAGE_SUFFIXES))}))\s", re.IGNORECASE)
_MAX_PARTS = 64
# Each try may be a request, so a folder that is nowhere is not looked for once for each of its images.
_TRIES_PER_FOLDER = 20


class Resolver:
    """Resolves paths written in `file`, which are relative to its folder or to `base` within that."""

    def __init__(self, tree: Tree, file: str, preference: str, base: str = "") -> None:
        self._tree, self._file, self._preference = tree, file, preference
        self._folder = posixpath.dirname(file)
        self._base = _tidy(base)
        self._taken: set[str] = set()  # The folders in which lists have found their images.

    def file(self, written: str, near: str | None = None) -> str | None:
        return self._resolve(_tidy(written), self._tree.find, near)

    def images(self, written: str, problems: list[Problem], split: str | None = None, search: bool = True) -> list[str]:
        """Those in a folder, or those that a list file names. `search` allows listing all around a named file."""
        if written.lower().endswith(LIST_SUFFIXES):
            return [] if (file := self.file(written)) is None else self.listed_images(file, problems, split, search)
        folder = self._resolve(_tidy(written), lambda path: path if images_among(self._tree.under(path)) else None)
        if folder is None:
            if search:
                self._tree.include(self._folder)
            folder = self._respelled(_tidy(written))
        return [] if folder is None else images_among(self._tree.under(folder))

    def listed_images(
        self, list_file: str, problems: list[Problem], split: str | None = None, search: bool = True
    ) -> list[str]:
        """The images that a list file names, one a line. Those that are not found become problems of `split`."""
        tree = self._tree
        lines: list[tuple[int, str]] = []
        found: dict[str, str] = {}
        folders: dict[str, str] = {}
        tries: Counter[str] = Counter()
        for number, line in enumerate(tree.lines(list_file, limits.MAX_LIST_BYTES), 1):
            if not line or (line.startswith("#") and not images_among([line])):
                continue
            lines.append((number, line := _first_column(line)))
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
                found[line] = image
        if missing := [(number, line) for number, line in lines if line not in found]:
            if search and tries.keys() - folders.keys():
                tree.include(self._folder)
            problems += find_by_name(tree, list_file, missing, found, self._taken, split)
        self._taken.update(folders.values())
        return [found[line] for _, line in lines if line in found]

    def _respelled(self, written: str) -> str | None:
        """The one folder that is spelled otherwise, as `Validation_Images` is for `images/val`."""
        folders = {folder_of(image) for image in images_among(self._tree.files)}
        for tail in _tails(written):
            meant = signature(tail)
            fitting = [folder for folder in folders if fold(folder) == fold(posixpath.join(self._folder, tail))]
            if meant.split and not fitting:
                meant = meant._replace(words=signature(self._folder).words + meant.words)
                fitting = [folder for folder in folders if signature(folder) == meant and not holds_labels(folder)]
            if fitting:
                return fitting[0] if len(fitting) == 1 else None
        return None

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


def find_by_name(
    tree: Tree,
    list_file: str,
    missing: Sequence[tuple[int, str]],
    found: dict[str, str],
    taken: Collection[str],
    split: str | None,
) -> list[Problem]:
    """Add to `found` (line -> image) the `missing` lines whose images have another suffix, or lie in another folder.

    That is how an export without images looks beside them. `taken` are the folders of other lists.
    """
    everything = images_among(tree.files)
    files = {line: _as_file(line) for line in (*found, *(line for _, line in missing))}
    own = set(map(folder_of, found.values()))
    images = [image for image in everything if folder_of(image) not in taken or folder_of(image) in own]
    known = {image: files[line] for line, image in found.items()}
    matched = {file: image for image, file in match_folders(images, list(dict.fromkeys(files.values())), known).items()}
    namesakes = {name_of(image): image for image in reversed(everything)}
    problems = []
    for number, line in missing:
        if image := matched.get(files[line]):
            found[line] = image
            continue
        if namesake := namesakes.get(name_of(files[line])):
            message = f"{line} is not at that path. {namesake} has its name, but cannot be told to be the same image"
        elif tree.broken_folders:
            message = f"{line} was not found, and {tree.broken_folders[0]} is a link to nothing"
        else:
            message = f"{line} is not there"
        problems.append(Problem(Kind.MISSING_IMAGE, list_file, number, message, split))
    return problems


def _first_column(line: str) -> str:
    """PaddleDetection's lists give the label file after the image, and keras-yolo3's the boxes."""
    match = _PATH_AND_MORE.match(line) if " " in line or "\t" in line else None
    return match[1] if match and not images_among([_tidy(line)]) else line


def _as_file(line: str) -> str:
    """A list may give names with no suffix."""
    return _tidy(line) if images_among([_tidy(line)]) else f"{_tidy(line)}.jpg"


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
