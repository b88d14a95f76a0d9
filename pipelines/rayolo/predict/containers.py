"""Whether a video file holds all that its container announces.

Counting frames cannot tell: OpenCV's count includes those that a trim hides, or is the longest track's duration times
a nominal rate. PyAV would give FFmpeg's own verdict, but its wheels bundle the GPL's x264 and x265. Every container is
a chain of parts that state their lengths, and a cut or a stretch of zeros breaks that chain.
"""

import os
from collections.abc import Callable
from pathlib import Path

Read = Callable[[int, int], bytes]
"""The bytes at an offset, up to a count."""

_MP4_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"free", b"wide", b"skip")
_MATROSKA, _SEGMENT, _CLUSTER = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
_ASF, _ASF_DATA = b"\x30\x26\xb2\x75", b"\x36\x26\xb2\x75"
_MPEG_START = b"\0\0\1"
_VIDEO_CD_SECTOR = 2324  # Whole sectors of a Video CD may be blank.
_TRANSPORT_SYNC, _TRANSPORT_PACKET = b"\x47", 188
_BLANK = bytes(4096)


def is_whole(path: Path, frames_may_be_missing: bool) -> bool:
    """False if the file is cut short or has a hole. A container of another kind counts as whole."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size

        def read(offset: int, count: int) -> bytes:
            return os.pread(file.fileno(), count, offset) if offset < size else b""

        start = read(0, 8)
        if start.startswith(_MPEG_START + b"\xba"):  # Its frame count is worked out from what is left of it.
            return size % _VIDEO_CD_SECTOR == 0 or _mpeg_is_whole(read, size)
        if not frames_may_be_missing:  # Cameras write untidy files, which is no fault while every frame is there.
            return True
        if start[4:] in _MP4_FIRST_BOXES:
            return _mp4_is_whole(read, size)
        if read(0, 1) == read(_TRANSPORT_PACKET, 1) == _TRANSPORT_SYNC:
            return all(read(at, 1) == _TRANSPORT_SYNC for at in range(0, size, _TRANSPORT_PACKET))
        checks = {_MATROSKA: _matroska_is_whole, b"RIFF": _avi_is_whole, _ASF: _asf_is_whole}
        return start[:4] not in checks or checks[start[:4]](read, size)


def _mp4_is_whole(read: Read, size: int) -> bool:
    at, kind = 0, b""
    while len(header := read(at, 16)) >= 8 and header[4:8].isalnum():
        kind, length = header[4:8], int.from_bytes(header[:4])
        at += max(8, int.from_bytes(header[8:]) if length == 1 else length or size - at)
        if kind in (b"mdat", b"moof", b"moov") and at > size:
            return False
        # The frames have no chain of their own. A copy that reserved its room and then stopped ends in zeros.
        if kind == b"mdat" and length > len(_BLANK) and read(at - len(_BLANK), len(_BLANK)) == _BLANK:
            return False
    return kind != b"moof"  # Phones append data of their own, so only a fragment must have a sequel.


def _matroska_is_whole(read: Read, size: int) -> bool:
    at, end = 0, size
    while at < end:
        header = read(at, 12).ljust(12, b"\0")
        # The first set bit of an id or of a length says how many bytes it has.
        id_bytes = 9 - header[0].bit_length()
        length_bytes = 9 - header[id_bytes].bit_length()
        if id_bytes > 4 or length_bytes > 8:
            return False
        unknown = (1 << 7 * length_bytes) - 1  # A live recording leaves the lengths of its segment and clusters open.
        length = int.from_bytes(header[id_bytes : id_bytes + length_bytes]) & unknown
        at += id_bytes + length_bytes
        if header.startswith(_SEGMENT):
            end = size if length == unknown else at + length
        elif not header.startswith(_CLUSTER):
            at += length
    return at <= size


def _avi_is_whole(read: Read, size: int) -> bool:
    at = end = 0
    while (header := read(at, 8)).startswith(b"RIFF") or at < end:
        kind, length = header[:4], int.from_bytes(header[4:], "little")
        if len(header) < 8 or not kind.replace(b" ", b"").isalnum():
            return False
        if kind == b"RIFF":
            end = size if length in (0, 0xFFFFFFFF) else at + 8 + length
        at += 12 if kind in (b"RIFF", b"LIST") else 8 + length + length % 2
    return at <= size + 1  # The last chunk may lack its padding.


def _asf_is_whole(read: Read, size: int) -> bool:
    at = int.from_bytes(read(16, 8), "little")
    header = read(at, 50)
    length, packets = (int.from_bytes(header[offset : offset + 8], "little") for offset in (16, 40))
    if not header.startswith(_ASF_DATA) or not packets or length < 50 + packets:
        return True  # A live recording states no length.
    starts = range(at + 50, at + length, (length - 50) // packets)
    return at + length <= size and all(any(read(start, 8)) for start in starts)


def _mpeg_is_whole(read: Read, size: int) -> bool:
    at = 0
    while at < size:
        header = read(at, 14).ljust(14, b"\xff")
        if not header.startswith(_MPEG_START):
            # Packs may be filled up with a few zeros.
            gap = read(at, 4096).find(_MPEG_START)
            if gap < 0:
                return size - at < 4096
            at += gap
        elif header[3] == 0xB9:  # The end of the stream.
            return True
        elif header[3] == 0xBA:  # The header of a pack, which is longer in MPEG-2.
            at += 14 + (header[13] & 7) if header[4] >> 6 == 1 else 12
        else:
            at += 6 + int.from_bytes(header[4:6])
    return at == size
