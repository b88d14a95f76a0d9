"""The files of one source, listed once, whether it is a folder, a bucket or a zip archive."""

import hashlib
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import NamedTuple

from rayolo.ingest.archive import Member, read_members
from rayolo.ingest.unread import ANY_IMAGE_SUFFIXES, FOREIGN_SUFFIXES, Unread
from rayolo.runtime.storage.location import BROKEN_LINK, Location
from rayolo.runtime.storage.roots import locate
from rayolo.runtime.storage.text import LFS_FAULT, LFS_POINTER, decode_text
from yolo_core.errors import InputError
from yolo_core.images import RARE_SUFFIXES

_SUBFOLDERS = "/\0"  # Ends a probe for a folder's subfolders.
# Hidden folders hold copies and look-alikes of real files, but the images of `.labels` are no backgrounds.
_HIDDEN = re.compile(r"/\.(?!(labels?|annotations?)/)", re.IGNORECASE)


class Embedded(NamedTuple):
    """The content of a file that is held inside another."""

    holder: "File"
    extract: Callable[[bytes], bytes]

    @property
    def is_local(self) -> bool:
        return self.holder.content.is_local

    def read(self) -> bytes:
        return self.extract(self.holder.content.read())

    def read_range(self, start: int, length: int) -> bytes:
        return self.read()[start : start + length]


class File(NamedTuple):
    """What a worker needs to read one file."""

    path: str
    version: str
    size: int
    content: Location | Member | Embedded | Unread


class Tree:
    """Paths use `/` and are relative to `root`; those outside it start with `../`.

    A folder or archive is listed at once. Around a named file, only what it refers to is.
    """

    def __init__(self, source: Location, store: Location) -> None:
        self.source, self.root = source, source
        self.named: str | None = None
        self.files: dict[str, tuple[int, str]] = {}
        """path -> size, version"""
        self.probes: dict[str, None] = {}
        """What storage was asked about, in order: files, and folders with a closing `/`."""
        self.broken_links: set[str] = set()
        """Those of `files` that are links to nothing."""
        self.broken_folders: list[str] = []
        """Links to nothing that have no suffix."""
        self._embedded: dict[str, Embedded] = {}
        self._shallow: dict[str, list[str]] = {}
        self._store = f"{store}/"
        self._members: dict[str, Member] | None = None
        self._children: dict[str, list[str]] = defaultdict(list)
        self._subfolders: dict[str, set[str]] = defaultdict(set)
        self._folded: dict[str, dict[str, str]] = {}
        self._fingerprint = -1, ""  # With the number of probes at which it was taken.
        entry = source.entry()
        if entry is None:
            self._list("")
            if not self.files:
                raise InputError(f"{source} {'has no files' if source.exists() else 'does not exist'}.")
        elif source.name.lower().endswith(".zip"):
            self._members = read_members(source, entry.size)
            self._add((p, m.info.file_size, f"{m.info.file_size}-{m.info.CRC}") for p, m in self._members.items())
        else:
            self.root, self.named = source.parent, source.name
            if self.root.name.lower() == "annotations":  # The images are beside this folder.
                self.root, self.named = self.root.parent, f"{self.root.name}/{source.name}"
            # The source is the folder as a whole, so a right to one of its files speaks for the others.
            self.root = locate(str(self.root))
            self.files[self.named] = entry.size, entry.version
        self._absolute = "/" + str(self.root).removeprefix("s3://").strip("/")

    def include(self, folder: str) -> None:
        """List `folder`, unless that has been done."""
        if not self._is_listed(folder):
            self._list(folder)

    def under(self, folder: str) -> list[str]:
        """The files at any depth below `folder`, sorted."""
        self.include(folder)
        found: list[str] = []
        pending = [folder]
        while pending:
            current = pending.pop()
            found += self._children.get(current, ())
            pending += self._subfolders.get(current, ())
        return sorted(found)

    def subfolders(self, folder: str) -> list[str]:
        """The folders directly in `folder`, without the cost of listing their files."""
        if self._is_listed(folder):
            return sorted(self._subfolders.get(folder, ()))
        if folder not in self._shallow:
            self.probes[folder + _SUBFOLDERS], self._shallow[folder] = None, []
            with suppress(InputError):  # It is only a guess that there is something to find.
                names = sorted(name for name in self._locate(folder).folders() if not _HIDDEN.match(f"/{name}/"))
                self._shallow[folder] = [posixpath.join(folder, name) for name in names]
        return self._shallow[folder]

    def fault(self, path: str) -> str | None:
        """Why a file cannot be used, if the listing shows it."""
        if path in self.broken_links:
            return "a link to a file that does not exist. Restore that file, or mount the disk that has it"
        if path.lower().endswith(FOREIGN_SUFFIXES):
            return f"{path.rpartition('.')[2].upper()} images are not read. Convert it to JPEG or PNG"
        return None

    def find(self, path: str) -> str | None:
        """The file at `path`, also if its name differs in case or in how accents are encoded."""
        if path in self.files:
            return path
        folder, name = posixpath.split(path)
        if self._is_listed(folder):
            if folder not in self._folded:
                self._folded[folder] = {fold(p.rpartition("/")[2]): p for p in self._children.get(folder, ())}
            return self._folded[folder].get(fold(name))
        if path not in self.probes:
            self.probes[path] = None
            with self._may_be_refused(path):
                if entry := self._locate(path).entry():
                    self.files[path] = entry.size, entry.version
        return path if path in self.files else None

    def join(self, folder: str, path: str) -> str:
        """`path` as seen from `folder`, in this tree's form. It may be absolute."""
        joined = posixpath.relpath(posixpath.join(self._absolute, folder, path), self._absolute)
        return "" if joined == "." else joined

    def same(self, path: str, other: str) -> bool:
        """Whether two local paths lead to one place through links."""
        return self.root.is_local and posixpath.realpath(self.show(path)) == posixpath.realpath(self.show(other))

    def embed(self, path: str, holder: str, extract: Callable[[bytes], bytes]) -> None:
        """Make what `extract` takes from the file `holder` a file at `path`, with the holder's size and version."""
        self._embedded[path], self.files[path] = Embedded(self.file(holder), extract), self.files[holder]

    def file(self, path: str) -> File:
        size, version = self.files[path]
        if fault := self.fault(path):
            return File(path, version, 0, Unread(fault))
        if path in self._embedded:
            return File(path, version, size, self._embedded[path])
        return File(path, version, size, self._locate(path) if self._members is None else self._members[path])

    def read(self, path: str, limit: int) -> bytes:
        file = self.file(path)
        if file.size > limit:
            raise InputError(f"{self.show(path)} has {file.size:,} bytes; the limit for such a file is {limit:,}.")
        data = file.content.read()
        if fault := LFS_FAULT if data.startswith(LFS_POINTER) else self.fault(path):
            raise InputError(f"{self.show(path)} is {fault}.")
        return data

    def head(self, path: str, length: int) -> bytes:
        """The start of a file, to tell its kind by. UTF-16's zero bytes are left out, so its reader can object."""
        file = self.file(path)
        return file.content.read_range(0, min(length, file.size)).replace(b"\0", b"")

    def lines(self, path: str, limit: int) -> list[str]:
        return [line.strip() for line in decode_text(self.read(path, limit), self.show(path)).splitlines()]

    def show(self, path: str) -> str:
        return str(self._locate(path))

    def repeat(self, probes: Sequence[str]) -> None:
        """Ask what an earlier ingest asked, so that `fingerprint` can be compared with its own."""
        for probe in probes:
            if probe.endswith(_SUBFOLDERS):
                self.subfolders(probe.removesuffix(_SUBFOLDERS))
            elif probe.endswith("/"):
                self.include(probe[:-1])
            else:
                self.find(probe)

    def fingerprint(self) -> str:
        """A hash of every path and version seen so far."""
        if self._fingerprint[0] != len(self.probes):
            listed = (f"{path}\0{version}" for path, (_, version) in self.files.items() if path not in self._embedded)
            listing = "\0".join(sorted(listed))
            listing += repr(self._shallow)
            self._fingerprint = len(self.probes), hashlib.sha256(listing.encode(errors="surrogateescape")).hexdigest()
        return self._fingerprint[1]

    def _locate(self, path: str) -> Location:
        folder = self.root
        while is_outside(path):
            folder, path = folder.parent, path[3:]
        return folder / path

    def _is_listed(self, folder: str) -> bool:
        leaves_bucket = not self.root.is_local and folder.split("/").count("..") >= self._absolute.count("/")
        if self._members is not None or (leaves_bucket and is_outside(folder)):
            return True
        while f"{folder}/" not in self.probes:
            if _is_top(folder):
                return False
            folder = folder.rpartition("/")[0]
        return True

    def _list(self, folder: str) -> None:
        self.probes[f"{folder}/"] = None
        location, prefix = self._locate(folder), f"{folder}/" if folder else ""
        entries = location.list(True)
        if location.is_local and posixpath.islink(str(location)) and not location.exists():
            self.broken_folders.append(folder)
        if self._store.startswith(f"{location}/") and self._store != f"{location}/":
            own = self._store.removeprefix(f"{location}/")  # RAYOLO_HOME lies inside the source.
            entries = (entry for entry in entries if not entry.path.startswith(own))
        with self._may_be_refused(folder):
            self._add(((entry.path, entry.size, entry.version) for entry in entries), prefix)

    def _may_be_refused(self, path: str) -> AbstractContextManager[None]:
        """A look outside the folder that was named is only a guess, and its reader may have no right to it."""
        return suppress(InputError) if is_outside(path) and self.named is None else nullcontext()

    def _add(self, files: Iterable[tuple[str, int, str]], prefix: str = "") -> None:
        children = defaultdict(list)
        for below, size, version in files:
            if _HIDDEN.search(f"/{below}") or "__MACOSX/" in below:
                continue
            path = prefix + below
            self.files[path] = size, version
            if version == BROKEN_LINK:
                self.broken_links.add(path)
                self.broken_folders += [] if posixpath.splitext(path)[1] else [path]
            children[path.rpartition("/")[0]].append(path)
        self._children.update(children)
        self._folded.clear()
        for folder in children:
            while not _is_top(folder):
                self._subfolders[folder.rpartition("/")[0]].add(folder)
                folder = folder.rpartition("/")[0]


def is_outside(path: str) -> bool:
    return path == ".." or path.startswith("../")


def _is_top(folder: str) -> bool:
    return folder.rpartition("/")[2] in ("", "..")


def fold(name: str) -> str:
    """One spelling for names that Windows or macOS take to be the same."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


def with_suffix(paths: Iterable[str], *suffixes: str) -> list[str]:
    return [path for path in paths if path.lower().endswith(suffixes)]


def images_among(paths: Iterable[str]) -> list[str]:
    """Less those in a foreign format that have been converted in place, as a.gif beside a.jpg."""
    images = with_suffix(paths, *ANY_IMAGE_SUFFIXES)
    if foreign := set(with_suffix(images, *FOREIGN_SUFFIXES, *RARE_SUFFIXES)):
        converted = {image.rpartition(".")[0] for image in images if image not in foreign}
        return [image for image in images if image not in foreign or image.rpartition(".")[0] not in converted]
    return images
