"""Names for images that came from anywhere and now share one folder, and for the folders."""

import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import count

_MAX_BYTES = 255
# Many readers take a backslash for a slash. A surrogate stands for a byte that is not UTF-8.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\\\ud800-\udfff]")
# Hidden, trimmed by readers, or with a label file that would be taken for the list of classes.
_MISREAD = re.compile(r"[.\s]|(classes|labels)\.[^.]*$", re.IGNORECASE)
_MAX_SPLIT_LETTERS = 50
# These mean something else as a key of data.yaml, where Ultralytics runs `download`, or as a folder.
_RESERVED = re.compile(r"|path|names|nc|download|channels|kpt_shape|flip_idx|yaml_file|images|labels", re.IGNORECASE)


def unique_names(paths: Sequence[str]) -> list[str]:
    """A file name for each path that ends with its own, as far as that is safe and fits.

    No two have one stem, even where case and accents do not count, so each has a label file to itself. Where folders
    share a stem, their images take what tells the folders apart (`clip1_0001.jpg`). What still clashes takes a number
    (`2_a.png`). Names that this gave stay as they are.
    """
    parts = [_UNSAFE.sub("_", path).rpartition("/") for path in paths]
    folders_by_stem = defaultdict(set)
    for folder, _, name in parts:
        folders_by_stem[_stem(name)].add(folder)
    prefixes = _prefixes({folder for folders in folders_by_stem.values() if len(folders) > 1 for folder in folders})
    names = [_fitted("", prefixes.get(folder, "") + name) for folder, _, name in parts]
    taken, copies = set(map(_stem, names)), Counter[str]()
    for position in sorted(range(len(paths)), key=paths.__getitem__):
        wanted = names[position]
        copies[stem := _stem(wanted)] += 1
        if copies[stem] > 1:
            while _stem(name := _fitted(f"{copies[stem]}_", wanted)) in taken:
                copies[stem] += 1
            names[position] = name
            taken.add(_stem(name))
    return names


def folder_names(splits: Sequence[str]) -> list[str]:
    """The splits' names, fit to be folders, parts of file names and keys. Of two that clash, the first stays."""
    names: dict[str, str] = {}
    for split in splits:
        name = re.sub(r"[^\w .-]", "_", split)[:_MAX_SPLIT_LETTERS].strip(". ")
        name = f"split_{name}" if _RESERVED.fullmatch(name) else name
        numbered = (f"{name}_{number}" if number > 1 else name for number in count(1))
        name = next(each for each in numbered if _folded(each) not in names)
        names[_folded(name)] = name
    return list(names.values())


def _prefixes(folders: set[str]) -> dict[str, str]:
    """For each folder, the parts of its path that not all of them have."""
    counts = Counter(part for folder in folders for part in set(folder.split("/")))
    telling = {part for part, times in counts.items() if times < len(folders)} - {"", ".", "..", "s3:"}
    return {folder: "".join(f"{part}_" for part in folder.split("/") if part in telling) for folder in folders}


def _fitted(prefix: str, name: str) -> str:
    """`prefix` and as much of the end of `name` as a file system allows."""
    name = prefix + name.encode()[len(prefix) - _MAX_BYTES :].decode(errors="ignore")
    return _fitted("image_", name) if not name or _MISREAD.match(name) else name


def _stem(name: str) -> str:
    return _folded(posixpath.splitext(name)[0])


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
