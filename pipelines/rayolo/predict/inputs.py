"""From the paths and URLs that a user gives to a list of images and videos."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from rayolo.runtime.storage.location import Entry, Location
from rayolo.runtime.storage.roots import locate
from yolo_core.errors import InputError
from yolo_core.images import IMAGE_SUFFIXES

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv")
# Listed so that they are reported as unreadable, and not passed over as if they were no pictures.
_UNREADABLE_SUFFIXES = (".heic", ".heif", ".jxl", ".dcm")


@dataclass(frozen=True, slots=True)
class Item:
    """An image or a video, and where its annotated copy goes, if anywhere."""

    source: Location
    annotated: Location | None

    @property
    def is_video(self) -> bool:
        return self.source.name.lower().endswith(VIDEO_SUFFIXES)


def find_items(inputs: Sequence[str | Path], annotated: Location | None, draw: bool) -> list[Item]:
    """Each file once: inputs in the order given, and a folder's files, at any depth, by name.

    `annotated` is the folder for annotated copies, whose own files are never inputs.
    """
    if not inputs:
        raise InputError("Give at least one image, video, folder or s3:// prefix.")
    items: dict[Location, Item] = {}
    copies: dict[str, int] = {}
    for given in inputs:
        for entry in _entries(locate(given), annotated):
            source = entry.location
            if source not in items:
                target = annotated / _annotated_name(entry.path, copies) if annotated and draw else None
                items[source] = Item(source, target)
    return list(items.values())


def _entries(location: Location, annotated: Location | None) -> list[Entry]:
    excluded = _below(location, annotated)
    if annotated is not None and _below(annotated, location) is not None:
        raise InputError(f"{location} is among the annotated copies that this would write. Give another --output.")
    if entry := location.entry():
        return [entry]
    if not location.exists():
        raise InputError(f"There is no file or folder {location}.")
    if entries := sorted(_media(location, excluded), key=lambda entry: entry.path):
        return entries
    raise InputError(f"{location} holds no images or videos ({', '.join(IMAGE_SUFFIXES + VIDEO_SUFFIXES)}).")


def _media(folder: Location, excluded: str | None) -> Iterator[Entry]:
    for entry in folder.list():
        hidden = any(part.startswith(".") or part == "__MACOSX" for part in entry.path.split("/"))
        is_media = entry.path.lower().endswith(IMAGE_SUFFIXES + VIDEO_SUFFIXES + _UNREADABLE_SUFFIXES)
        if is_media and not hidden and not (excluded and entry.path.startswith(excluded)):
            yield entry


def _below(folder: Location, other: Location | None) -> str | None:
    """The path from `folder` down to `other` with a final slash ("" if they are one); None if it is elsewhere."""
    if other is None:
        return None
    outer, inner = (
        str(Path(str(location)).resolve() if location.is_local else location).rstrip("/") + "/"
        for location in (folder, other)
    )
    return inner.removeprefix(outer) if inner.startswith(outer) else None


def _annotated_name(path: str, copies: dict[str, int]) -> str:
    """`path` as a JPEG or MP4, numbered if it is taken. Some file systems ignore case, so this does too."""
    suffix = ".mp4" if path.lower().endswith(VIDEO_SUFFIXES) else ".jpg"
    stem = path.removesuffix(PurePosixPath(path).suffix).lstrip("/")
    name = plain = stem + suffix
    while name.casefold() in copies:
        copies[plain.casefold()] += 1
        name = f"{stem}-{copies[plain.casefold()]}{suffix}"
    copies[name.casefold()] = 1
    return name
