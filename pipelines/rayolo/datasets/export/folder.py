"""An export's folder: nobody's own files are lost or mixed in, and half an export does not pass for a whole one.

A dataset is too large to build beside the old one and swap in. So, as when a model is pulled into a bucket, a note
that lists the files to come goes in first, and a manifest takes its place at the end.
"""

import os
import zlib
from collections import deque
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypedDict, TypeVar

from rayolo.datasets.export.writer import File
from rayolo.datasets.problems import printable
from rayolo.runtime.storage.documents import Format
from rayolo.runtime.storage.location import Entry, Location
from yolo_core.errors import InputError, RunError

MANIFEST = ".rayolo-export.json"
UNFINISHED = "UNFINISHED-EXPORT"
_MANIFEST_FORMAT, _UNFINISHED_FORMAT = Format("dataset-export", 1), Format("unfinished-export", 1)
_LITTER = (".DS_Store", "Thumbs.db")
_PARALLEL_REQUESTS = 16
_ADVICE = "Give a new or empty folder."
Item = TypeVar("Item")


class _Manifest(TypedDict):
    files: dict[str, tuple[int, int]]  # path -> size, CRC-32


class _Unfinished(TypedDict):
    files: list[str]


class ExportFolder:
    """Raises InputError unless `folder` is absent, empty, or an earlier export as it was written and nothing else."""

    def __init__(self, folder: Location) -> None:
        if folder.entry() is not None:
            raise InputError(f"{folder} is a file. {_ADVICE}")
        self._folder = folder
        self._earlier = _replaceable_files(folder)
        self._written: dict[str, tuple[int, int]] = {}

    def begin(self, paths: Iterable[str]) -> None:
        """Empty the folder, for files at these paths."""
        folder = self._folder
        note = "This export has not finished. If it was interrupted, run `rayolo snapshots export` again."
        _UNFINISHED_FORMAT.write(folder / UNFINISHED, {"note": note, "files": sorted({*self._earlier, *paths})})
        (folder / MANIFEST).delete()
        # The files by which tools open a dataset go first.
        earlier = sorted(self._earlier, key=lambda path: path.startswith(("images/", "labels/")))
        self._for_each(lambda path: (folder / path).delete(), earlier)
        if folder.is_local:
            for emptied in sorted({each for path in earlier for each in Path(path).parents[:-1]}, reverse=True):
                with suppress(OSError):
                    os.rmdir(str(folder / str(emptied)))

    def write(self, files: Iterable[File]) -> None:
        """Returns once all are stored."""
        self._for_each(self._store, map(self._recorded, files))
        if self._folder.is_local:
            os.sync()

    def finish(self, indexes: Iterable[File], snapshot_id: str) -> None:
        sizes = {entry.path: entry.size for entry in self._folder.list()}
        if lost := [path for path, (size, _) in self._written.items() if sizes.get(path) != size]:
            raise RunError(f"{self._folder / printable(lost[0])} changed during the export. Is another one running?")
        for path, data in map(self._recorded, indexes):
            (self._folder / path).write(data)
        files = dict(sorted(self._written.items()))
        _MANIFEST_FORMAT.write(self._folder / MANIFEST, {"snapshot": snapshot_id, "files": files})
        (self._folder / UNFINISHED).delete()

    def _recorded(self, file: File) -> File:
        path, data = file
        self._written[path] = len(data), zlib.crc32(data)
        return file

    def _store(self, file: File) -> None:
        location, data = self._folder / file[0], file[1]
        if not location.is_local:
            location.write(data)
            return
        # `Location.write` waits for the disk twice a file, which would be most of an export's time.
        try:
            if not location.parent.exists():
                os.makedirs(str(location.parent))
            with open(str(location), "xb") as stream:
                stream.write(data)
        except OSError as error:
            raise RunError(f"Cannot write {printable(str(location))}: {error.strerror}.") from error

    def _for_each(self, work: Callable[[Item], None], items: Iterable[Item]) -> None:
        """In parallel in a bucket. Unlike an executor's `map`, it takes only a few items ahead of the work."""
        pending: deque[Future[None]] = deque()
        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            for item in items:
                if self._folder.is_local:
                    work(item)
                else:
                    pending.append(pool.submit(work, item))
                if len(pending) > 2 * _PARALLEL_REQUESTS:
                    pending.popleft().result()
            for each in pending:
                each.result()


def check_finished(folder: Location, paths: Collection[str]) -> None:
    """For a reader of `folder`, to whom part of a YOLO export would look like a smaller dataset."""
    if UNFINISHED in paths:
        raise InputError(f"{folder} is an export that has not finished. Run `rayolo snapshots export` again.")


def _replaceable_files(folder: Location) -> list[str]:
    unfinished, manifest = (folder / UNFINISHED).entry(), (folder / MANIFEST).entry()
    begun = set(_UNFINISHED_FORMAT.read(folder / UNFINISHED, _Unfinished)["files"] if unfinished else ())
    finished = _MANIFEST_FORMAT.read(folder / MANIFEST, _Manifest)["files"] if manifest else {}
    paths = []
    for entry in folder.list():
        if entry.path in (MANIFEST, UNFINISHED) or entry.path.endswith(_LITTER):
            continue
        if manifest and entry.path in finished:
            # People export in order to correct labels, and may do it in place.
            if _was_edited(entry, *finished[entry.path], manifest.modified):
                raise InputError(f"{folder / printable(entry.path)} was changed after it was exported. {_ADVICE}")
        elif entry.path not in begun and not (manifest and _is_label_cache(entry.path)):
            raise InputError(f"{folder} holds {printable(entry.path)}, which no export wrote. {_ADVICE}")
        paths.append(entry.path)
    if folder.is_local and (link := next(filter(Path.is_symlink, Path(str(folder)).rglob("*")), None)):
        raise InputError(f"{printable(str(link))} is a link, which no export made. {_ADVICE}")
    return paths


def _was_edited(entry: Entry, size: int, checksum: int, exported: float) -> bool:
    return entry.size != size or (entry.modified >= exported and zlib.crc32(entry.location.read()) != checksum)


def _is_label_cache(path: str) -> bool:
    """Ultralytics leaves one for each split that it reads, which would outlive the labels that it was made from."""
    return os.path.dirname(path) == "labels" and path.endswith(".cache")
