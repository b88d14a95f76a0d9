"""Finds the images of an annotation file, which names them but does not say in which folder they are."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

from rayolo.datasets.split_names import split_named_in, split_of_folder
from rayolo.ingest.readers.folders import IMAGE_FOLDERS
from rayolo.ingest.tree import Tree, fold, images_among
from rayolo.ingest.unread import ANY_IMAGE_SUFFIXES
from yolo_core.errors import InputError

# Label Studio puts a hash before the name of an upload, and its own exports an id before that.
_UPLOAD_PREFIX = re.compile(r"^(?:[0-9a-f]{8}(?:-|__)|[0-9a-f]{32}-)+")
# Such folders hold pictures with the names of the images, in another format.
_MASK_FOLDER = re.compile("mask|segmentation|semantic|panoptic|instance|depth")
_TRIES = 3  # For each folder outside the source; each may be a request.

_Spelling = Callable[[str], str]


def _stem(name: str) -> str:
    name = fold(name)
    return name.rpartition(".")[0] if name.endswith(ANY_IMAGE_SUFFIXES) else name


def _before_upload(name: str) -> str:
    """Uploading also changes spaces to `_` and drops other signs, and VoTT writes names as in a URL."""
    name = _UPLOAD_PREFIX.sub("", fold(unquote(name)))
    return re.sub(r"[^-\w.]", "", name.replace(" ", "_"))


class Match(NamedTuple):
    image: str | None
    split: str | None
    absence: str
    """What is known of an image that was not found."""


class _Index:
    """The images by folder and by name, in one spelling of names."""

    def __init__(self, images: Sequence[str], spell: _Spelling) -> None:
        self.spell = spell
        self.folders: dict[str, dict[str, str | None]] = defaultdict(dict)  # None where two share the spelling
        self.only: dict[str, str | None] = {}
        for image in images:
            folder, _, name = image.rpartition("/")
            names, name = self.folders[folder], spell(name)
            names[name] = None if name in names else image
            self.only[name] = None if name in self.only else image
        self.by_tail: dict[str, list[str]] = defaultdict(list)
        for folder in self.folders:
            for tail in _tails(folder):
                self.by_tail[tail].append(folder)


class ImageFinder:
    def __init__(self, tree: Tree) -> None:
        self._tree, self._images = tree, images_among(tree.under(""))
        self._indexes: dict[_Spelling, _Index] = {}

    def find(self, file: str, split: str | None, names: Sequence[str], subsets: Sequence[str] | None) -> list[Match]:
        """`split` is that of `file`, which the subset of an image overrides."""
        matches = self._find(file, split, names, subsets)
        if self._tree.named and names and not any(match.image for match in matches):
            # A file given as the source may be in a folder for labels, as `data/train.csv` beside `images`.
            for folder in self._tree.subfolders(".."):
                name = posixpath.basename(folder)
                if fold(name) in IMAGE_FOLDERS or (split and split_of_folder(name) == split):
                    self._images += images_among(self._tree.under(folder))
            self._indexes.clear()
            matches = self._find(file, split, names, subsets)
        return matches

    def _find(self, file: str, split: str | None, names: Sequence[str], subsets: Sequence[str] | None) -> list[Match]:
        paths = [name.replace("\\", "/") for name in names]
        subsets = subsets or [""] * len(paths)
        splits = {subset: split_named_in(subset) or split for subset in set(subsets)}
        groups = defaultdict(list)
        for number, path in enumerate(paths):
            groups[subsets[number], path.rpartition("/")[0]].append(number)
        images: list[str | None] = [None] * len(paths)
        for spell in (fold, _stem, _before_upload):
            taken = set(images)
            if None not in taken:
                break
            for (subset, written), numbers in groups.items():
                if not all(images[number] for number in numbers):
                    bare = [paths[number].rpartition("/")[2] for number in numbers]
                    found = self._find_together(file, splits[subset], subset, written, bare, self._index(spell))
                    for number, image in zip(numbers, found, strict=True):
                        images[number] = images[number] or (None if image in taken else image)
        for numbers in groups.values() if self._tree.named else ():
            if not any(images[number] for number in numbers):
                for number, image in zip(numbers, self._as_written(file, [paths[n] for n in numbers]), strict=True):
                    images[number] = image
        _settle_claims(paths, images)
        return [
            Match(
                image,
                splits[subset] or split_of_folder((image or path).rpartition("/")[0]),
                "" if image else self._absence(name, path),
            )
            for name, path, subset, image in zip(names, paths, subsets, images, strict=True)
        ]

    def _as_written(self, file: str, paths: Sequence[str]) -> list[str | None]:
        """As a data YAML may, a file given as the source may point outside its folder. `paths` share one."""
        tree = self._tree
        meant = [tree.join(posixpath.dirname(file), path.replace("\0", "")) for path in paths]
        if not any(map(tree.find, images_among(meant)[:_TRIES])):
            return [None] * len(paths)
        tree.include(posixpath.dirname(meant[0]))
        return [tree.find(path) if images_among([path]) else None for path in meant]

    def _index(self, spell: _Spelling) -> _Index:
        if spell not in self._indexes:
            images = self._images
            if spell is _stem:
                images = [image for image in images if not _MASK_FOLDER.search(fold(image).rpartition("/")[0][-24:])]
            self._indexes[spell] = _Index(images, spell)
        return self._indexes[spell]

    def _find_together(
        self, file: str, split: str | None, subset: str, written: str, names: Sequence[str], index: _Index
    ) -> list[str | None]:
        """Names written with one folder are looked for in one folder, so a namesake elsewhere is not taken."""
        keys = [index.spell(name) for name in names]
        folder, tail = self._folder(file, split, subset, written, set(keys), index)
        if folder is None:
            return [None] * len(names)
        images = []
        for name, key in zip(names, keys, strict=True):
            image = self._tree.find(posixpath.join(folder, name)) if index.spell is fold else None
            image = image if image and key in index.folders[folder] else index.folders[folder].get(key)
            # Names that say nothing of a folder here may be spread over several, within the split.
            if not image and not tail and (only := index.only.get(key)):
                image = (
                    only if not split or split_of_folder(posixpath.dirname(only)) == split_of_folder(folder) else None
                )
            images.append(image)
        return images

    def _folder(
        self, file: str, split: str | None, subset: str, written: str, names: set[str], index: _Index
    ) -> tuple[str | None, str]:
        """The folder that fits best, and the end of `written` that it has."""
        home, title = posixpath.dirname(file).split("/"), fold(subset or posixpath.basename(file).rpartition(".")[0])
        for tail in _tails(written):
            ranked = []
            for folder in index.by_tail.get(tail, ()):
                if found := len(index.folders[folder].keys() & names):
                    parts = folder.split("/")
                    named = max((len(part) for part in parts if _is_word_of(title, fold(part))), default=0)
                    is_subset = any(title in (fold(part), f"instances_{fold(part)}") for part in parts)
                    fits = split is not None and (is_subset or split_of_folder(folder) == split)
                    ranked.append((fits, len(posixpath.commonprefix([parts, home])), named, found, folder))
            ranked.sort()
            rivals = [rank[-1] for rank in ranked if rank[:-1] == ranked[-1][:-1]]
            if len(rivals) > 1 and index.folders[rivals[0]].keys() & names & index.folders[rivals[1]].keys():
                raise InputError(
                    f"The images of {self._tree.show(file)} could be those in {rivals[0] or '.'} or in {rivals[1]}. "
                    "Put the file in the right folder, or the folder's name before each image's."
                )
            if ranked:
                return rivals[0], tail
            if tail and tail in index.by_tail:
                break  # The folder is there and the images are not.
        return None, ""

    def _absence(self, name: str, path: str) -> str:
        bare = path.rpartition("/")[2]
        others = self._by_stem.get(_stem(_before_upload(bare)), [])
        same = [other for other in others if _before_upload(posixpath.basename(other)) == _before_upload(bare)]
        if images := images_among(same):
            return f"{name} fits no image for sure; {images[0]} may be another split's or another entry's"
        if same:
            return f"{same[0]} is in a format that is not read; convert it to JPEG or PNG"
        if images := images_among(others):
            return f"{name} fits no image for sure; {images[0]} has another suffix"
        return f"{name} is not there"

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        for path in self._tree.under(""):
            files[_stem(_before_upload(path.rpartition("/")[2]))].append(path)
        return files


def _settle_claims(paths: Sequence[str], images: list[str | None]) -> None:
    """Where different paths led to one image, it is left to the one that is most like its own, or else to none."""
    if len(set(images)) == len(images):
        return
    claims = defaultdict(list)
    for number, image in enumerate(images):
        claims[image].append(number)
    for image, numbers in claims.items():
        if image and len(numbers) > 1:
            tails, own = {number: _tails(paths[number]) for number in numbers}, set(_tails(image))
            # The most parts in common, and of those the path that is wholly the image's.
            likeness = {each[0]: (len(own.intersection(each)), each[0] in own) for each in tails.values()}
            most = max(likeness.values())
            best = [path for path in likeness if likeness[path] == most]
            for number in numbers:
                images[number] = image if best == tails[number][:1] else None


def _is_word_of(title: str, name: str) -> bool:
    return bool(name) and f"_{name}_".replace("-", "_") in f"_{title}_".replace("-", "_")


def _tails(folder: str) -> list[str]:
    parts = [part for part in fold(folder).split("/") if part not in ("", ".", "..")][-16:]
    return ["/".join(parts[start:]) for start in range(len(parts) + 1)]
