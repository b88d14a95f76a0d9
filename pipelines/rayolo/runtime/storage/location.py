"""The interface that local folders and S3 share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from yolo_core.errors import RunError

BROKEN_LINK = "broken link"


class StorageUnavailable(RunError):
    """Storage kept failing for a reason that may pass. It says nothing about the file."""


class Entry(NamedTuple):
    """A file at `path` below `folder`. Its `version` changes whenever its content does."""

    folder: Location
    path: str
    size: int
    version: str
    modified: float

    @property
    def location(self) -> Location:
        return self.folder / self.path


class Location(ABC):
    """A file or folder, local or in S3: hashable, picklable, and valid in any working directory.

    Reading a file that is not there raises FileNotFoundError.
    """

    is_local: bool

    @abstractmethod
    def __truediv__(self, path: str) -> Location: ...

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def parent(self) -> Location:
        """The folder above. The root of a file system or bucket is its own parent."""

    @abstractmethod
    def entry(self) -> Entry | None:
        """The size and version of this file; None for a folder or for nothing."""

    @abstractmethod
    def exists(self) -> bool:
        """Whether this is a file or a folder."""

    @abstractmethod
    def list(self, broken_links: bool = False) -> Iterator[Entry]:
        """Every file at any depth below this folder, in no set order; none if there is no folder.

        With `broken_links`, a link to nothing is listed too, with the version `BROKEN_LINK`.
        """

    @abstractmethod
    def folders(self) -> Iterator[str]:
        """The names of the folders directly in this one, and of links to nothing, which may have been folders."""

    @abstractmethod
    def read(self) -> bytes: ...

    @abstractmethod
    def read_range(self, start: int, length: int) -> bytes:
        """`length` bytes from `start`, or fewer at the end of the file."""

    @abstractmethod
    def open(self, size: int | None = None) -> BinaryIO:
        """A seekable reader that fetches only what is read. Knowing `size` saves a request."""

    @abstractmethod
    def write(self, data: bytes) -> None:
        """Replace the file, durably and all at once, making folders as needed."""

    @abstractmethod
    def delete(self) -> None:
        """Remove the file, if it is there."""

    @abstractmethod
    def discard_partial_files(self) -> None:
        """Remove what killed writers left below this folder."""

    @abstractmethod
    def read_versioned(self) -> tuple[bytes, str]:
        """The content, and the version that `write_if` takes (a listing's may differ)."""

    @abstractmethod
    def write_if(self, data: bytes, version: str | None) -> bool:
        """Write only if the file still has `version` (None: is absent), and say whether it did."""
