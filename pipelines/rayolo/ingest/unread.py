"""Files that a listing alone shows to be of no use. They pair as others do, so that their loss is counted."""

from typing import NamedTuple

from yolo_core.images import IMAGE_SUFFIXES

_FOREIGN = (
    *(".heic", ".heif", ".jxl", ".j2k", ".jpf", ".jpx", ".jpe", ".mpo", ".tga", ".psd", ".pcx", ".dib", ".pbm", ".pnm"),
    *(".dcm", ".dicom", ".nii", ".fits", ".exr", ".hdr", ".svs", ".ndpi"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"),
)
FOREIGN_SUFFIXES = tuple(suffix for suffix in _FOREIGN if suffix not in IMAGE_SUFFIXES)
"""Of images that the decoder does not read."""
ANY_IMAGE_SUFFIXES = (*IMAGE_SUFFIXES, *FOREIGN_SUFFIXES)


class Unread(NamedTuple):
    """Stands for such a file's content."""

    reason: str
    is_local: bool = True

    def read(self) -> bytes:
        return b""

    def read_range(self, start: int, length: int) -> bytes:
        return b""
