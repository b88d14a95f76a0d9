"""Annotation files that only repeat others: a copy, a second export, or the file that the splits were cut from."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

from rayolo.ingest.readers.annotation_file import AnnotationFile
from rayolo.ingest.readers.image_finder import Match


def spare_files(
    parsed: Mapping[str, AnnotationFile],
    matches: Mapping[str, Sequence[Match]],
    splits: Mapping[str, str | None],
    image_splits: Mapping[str, Sequence[str]],
) -> set[str]:
    """Those whose every image has the same boxes in a file that is kept. `splits` are those in the files' names."""
    if len(parsed) == 1:
        return set()
    images = {
        file: [match.image or name for match, name in zip(matches[file], part.file_names, strict=True)]
        for file, part in parsed.items()
    }
    listings: dict[str, dict[str, str]] = defaultdict(dict)  # image -> file -> split
    for file in parsed:
        for image, split in zip(images[file], image_splits[file], strict=True):
            listings[image][file] = split
    is_divided = "train" in splits.values()

    @cache
    def boxes(file: str) -> dict[str | None, set[tuple[object, ...]]]:
        part, owners, found = parsed[file], [*images[file], None], defaultdict(set)
        columns = part.images, part.classes, part.ignored, part.corners
        for image, number, ignored, corners in zip(*(column.tolist() for column in columns), strict=True):
            found[owners[image]].add((part.class_names[number], ignored, *corners))
        return found

    def is_repeated(file: str, image: str) -> bool:
        return any(
            boxes(other)[image] == boxes(file)[image]
            for other, split in listings[image].items()
            if other != file and (splits[other] or not splits[file])
            if split == listings[image][file] or (is_divided and splits[other] and not splits[file])
        )

    spare = set()
    for file in reversed(list(parsed)):
        if images[file] and all(is_repeated(file, image) for image in images[file]):
            spare.add(file)
            for image in images[file]:
                listings[image].pop(file, None)
    return spare
