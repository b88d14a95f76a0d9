"""Zip archives, read in place. Nothing is unpacked to disk, so nothing can be written anywhere."""

import io
import re
import struct
import zipfile
import zlib
from contextlib import suppress
from typing import NamedTuple

from rayolo.ingest import limits
from rayolo.runtime.storage.location import Location
from rayolo.runtime.storage.text import LFS_FAULT, LFS_POINTER
from yolo_core.errors import InputError

_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_LOCAL_HEADER = struct.Struct("<26xHH")  # Ends with the lengths of the name and the extra field.
_USUAL_HEADER_BYTES = 1024


class Member(NamedTuple):
    """One file of an archive. A worker reads it without opening the archive's directory."""

    archive: Location
    info: zipfile.ZipInfo

    @property
    def is_local(self) -> bool:
        return self.archive.is_local

    def read(self) -> bytes:
        return self.read_range(0, self.info.file_size)

    def read_range(self, start: int, length: int) -> bytes:
        info = self.info
        packed = min(info.compress_size, 2 * (start + length) + _USUAL_HEADER_BYTES)
        try:
            raw = self.archive.read_range(info.header_offset, _USUAL_HEADER_BYTES + packed)
            header = _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack_from(raw))
            if header > _USUAL_HEADER_BYTES:
                raw = self.archive.read_range(info.header_offset, header + packed)
            stream = io.BytesIO(raw)
            stream.seek(header)
            return zipfile.ZipExtFile(stream, "r", info).read(start + length)[start:]
        except (zipfile.BadZipFile, zlib.error, EOFError, struct.error) as error:
            raise InputError(f"{self.archive} is damaged at {info.filename!r} ({error}). Copy it again.") from error


def read_members(archive: Location, size: int) -> dict[str, Member]:
    try:
        with archive.open(size) as file, zipfile.ZipFile(file) as opened:
            infos = [info for info in opened.infolist() if not info.filename.endswith(("/", "\\"))]
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
        if archive.read_range(0, min(size, len(LFS_POINTER))) == LFS_POINTER:
            raise InputError(f"{archive} is {LFS_FAULT}.") from error
        raise InputError(f"{archive} is not a complete zip archive ({error}).") from error
    unpacked = sum(info.file_size for info in infos)
    allowed = min(max(limits.ARCHIVE_FREE_BYTES, limits.MAX_ARCHIVE_RATIO * size), limits.MAX_ARCHIVE_BYTES)
    if unpacked > allowed or len(infos) > limits.MAX_ARCHIVE_FILES:
        raise InputError(
            f"{archive} unpacks to {len(infos):,} files and {unpacked:,} bytes; the limit for an archive of its size "
            f"is {limits.MAX_ARCHIVE_FILES:,} files and {allowed:,} bytes. If you trust it, unpack it yourself."
        )
    members: dict[str, Member] = {}
    for info in infos:
        path = _path(archive, info)
        if path in members:
            raise InputError(f"{archive} holds {path!r} twice. Zip the dataset again.")
        members[path] = Member(archive, info)
    return members


def _path(archive: Location, info: zipfile.ZipInfo) -> str:
    name = info.filename
    if not info.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):  # macOS writes UTF-8 names without saying so.
            name = name.encode("cp437").decode()
    parts = re.split(r"[/\\]", name)
    if ".." in parts:
        raise InputError(f"{archive} holds {name!r}, which points outside the archive. It is not read.")
    if info.flag_bits & _ENCRYPTED or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(f"{archive}: {name!r} is encrypted, or not compressed with Deflate. Unpack it first.")
    return "/".join(part for part in parts if part not in ("", "."))
