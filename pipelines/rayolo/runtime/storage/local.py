"""Locations on this machine's file system."""

from __future__ import annotations

import errno
import fcntl
import hashlib
import os
import stat
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from rayolo.runtime.storage.location import BROKEN_LINK, Entry, Location, StorageUnavailable
from yolo_core.errors import InputError

DEFAULT_HOME = "~/.rayolo"
# Locks and half-written files carry this prefix, and listings hide them.
_PRIVATE = ".rayolo-"
_LONGEST_WRITE_SECONDS = 3600


@dataclass(frozen=True, slots=True)
class LocalLocation(Location):
    """An absolute path. It is a string because pathlib costs more than reading a small file."""

    path: str
    is_local = True

    def __str__(self) -> str:
        return self.path

    def __truediv__(self, path: str) -> LocalLocation:
        return LocalLocation(f"{self.path.rstrip('/')}/{path}") if path else self

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def parent(self) -> LocalLocation:
        return LocalLocation(os.path.dirname(self.path))

    def entry(self) -> Entry | None:
        return _entry(self.parent, self.name, os.stat(self.path)) if os.path.isfile(self.path) else None

    def exists(self) -> bool:
        return os.path.exists(self.path)

    def list(self, broken_links: bool = False) -> Iterator[Entry]:
        pending: list[tuple[str, tuple[str, ...]]] = [("", ())]
        while pending:
            prefix, above = pending.pop()
            folder = self / prefix
            real = os.path.realpath(folder.path)
            # Datasets are often put together from links, so follow them, but not in a circle.
            if any(f"{seen}/".startswith(f"{real.rstrip('/')}/") for seen in above):
                continue
            with suppress(FileNotFoundError), folder._explained(), _opened_folder(folder.path) as descriptor:
                # Through a descriptor, each stat resolves one name instead of the whole path.
                for child in list(os.scandir(descriptor)):
                    try:
                        status = child.stat()
                    except OSError as error:
                        if broken_links and child.is_symlink():
                            yield Entry(self, prefix + child.name, 0, BROKEN_LINK, 0)
                        if child.is_symlink() or isinstance(error, FileNotFoundError):
                            continue  # A link to nothing, or a file deleted a moment ago.
                        raise
                    if stat.S_ISDIR(status.st_mode) and child.name != "lost+found":  # Only root may read that.
                        pending.append((f"{prefix}{child.name}/", (*above, real)))
                    elif stat.S_ISREG(status.st_mode) and not child.name.startswith(_PRIVATE):
                        yield _entry(self, prefix + child.name, status)

    def folders(self) -> Iterator[str]:
        with suppress(FileNotFoundError), self._explained(), os.scandir(self.path) as children:
            yield from (child.name for child in children if not os.path.isfile(child.path))

    def read(self) -> bytes:
        with self._explained(), open(self.path, "rb", buffering=0) as file:
            return file.readall()

    def read_range(self, start: int, length: int) -> bytes:
        with self._explained(), self.open() as file:
            file.seek(start)
            return file.read(length)

    def open(self, size: int | None = None) -> BinaryIO:
        with self._explained():
            return open(self.path, "rb")

    def write(self, data: bytes) -> None:
        partial = self.parent / f"{_PRIVATE}{uuid.uuid4().hex}"
        self.parent._make_folder()
        with self._explained():
            try:
                with open(partial.path, "wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                os.replace(partial.path, self.path)
            finally:
                partial.delete()
            with _opened_folder(self.parent.path) as descriptor:
                os.fsync(descriptor)

    def delete(self) -> None:
        with suppress(FileNotFoundError), self._explained():
            os.unlink(self.path)

    def discard_partial_files(self) -> None:
        for file in Path(self.path).rglob(_PRIVATE + "[0-9a-f]" * 32):
            with suppress(FileNotFoundError):
                if file.stat().st_mtime < time.time() - _LONGEST_WRITE_SECONDS:
                    file.unlink()

    def read_versioned(self) -> tuple[bytes, str]:
        data = self.read()
        return data, hashlib.sha256(data).hexdigest()

    def write_if(self, data: bytes, version: str | None) -> bool:
        self.parent._make_folder()
        with self._explained(), open(f"{self.parent.path}/{_PRIVATE}lock", "ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                current = self.read_versioned()[1]
            except FileNotFoundError:
                current = None
            if current == version:
                self.write(data)
            return current == version

    def _make_folder(self) -> None:
        try:
            os.makedirs(self.path, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the folder {self}: {error.strerror}.{self._advice()}") from error

    def _advice(self) -> str:
        """Nobody typed the path of the default home, so nothing else would tell them how to change it."""
        in_default_home = f"{self.path}/".startswith(f"{os.path.expanduser(DEFAULT_HOME)}/")
        return " Set RAYOLO_HOME to a folder that you can write to." if in_default_home else ""

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise
        except NotADirectoryError as error:
            raise FileNotFoundError(self.path) from error
        except OSError as error:
            if isinstance(error, PermissionError | IsADirectoryError) or error.errno == errno.EROFS:
                raise InputError(f"{self}: {error.strerror}.{self._advice()}") from error
            raise StorageUnavailable(f"{self}: {error.strerror}.") from error


@contextmanager
def _opened_folder(path: str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _entry(folder: Location, path: str, status: os.stat_result) -> Entry:
    # The change time catches an edit whose tool put the old modification time back.
    version = f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
    return Entry(folder, path, status.st_size, version, status.st_mtime)
