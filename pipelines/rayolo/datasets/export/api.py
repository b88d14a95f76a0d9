"""From a snapshot to a dataset that other tools read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rayolo.config.data import DataSettings
from rayolo.datasets.export.folder import ExportFolder
from rayolo.datasets.export.formats import writer_for
from rayolo.datasets.export.names import folder_names, unique_names
from rayolo.datasets.export.splits import splits_to_export
from rayolo.datasets.export.writer import File, LabelledImage, Writer
from rayolo.datasets.problems import printable
from rayolo.datasets.snapshot import Snapshot, open_snapshot
from rayolo.datasets.split import IMAGE_COLUMNS, Split, is_among
from rayolo.runtime.progress import progress
from rayolo.runtime.storage.roots import locate
from yolo_core.images import RARE_SUFFIXES

_GROUPS_PER_REMOTE_READ = 8


@dataclass(frozen=True)
class Export:
    snapshot: str
    format: str
    output: str
    classes: list[str]
    splits: dict[str, dict[str, int]]
    """What was written: name -> {"images": n, "boxes": n}."""
    images_left_out: int
    """The snapshot's images that are in none of those splits."""
    ignored_left_out: int
    """The ignored boxes that the format has no way to mark."""
    notes: list[str]


def export_snapshot(
    snapshot: Snapshot | str, output: str | Path, format: str = "coco", settings: DataSettings | None = None
) -> Export:
    """Write a snapshot's original images and its labels as a dataset, with the splits that training uses.

    Args:
        snapshot: The snapshot, or its id.
        output: A folder, local or at s3://, that is new, empty, or an earlier export to replace.
        format: `coco` or `yolo`.
        settings: How to split it, as in a job's `data` section. Keys that say how to read a source are refused.
    """
    writer_type, location = writer_for(format), locate(output)
    snapshot = open_snapshot(snapshot) if isinstance(snapshot, str) else snapshot
    folder = ExportFolder(location)
    splits, notes = splits_to_export(snapshot, settings or DataSettings())
    splits = dict(zip(folder_names(list(splits)), splits.values(), strict=True))
    names = {name: unique_names(split.paths()) for name, split in splits.items()}
    writer = writer_type(snapshot.classes, list(splits))
    paths = [path for split in splits for name in names[split] for path in writer.paths(split, name)]
    folder.begin([*paths, *writer.index_paths()])
    folder.write(_image_files(writer, splits, names))
    folder.finish(writer.indexes(), snapshot.id)

    unmarked = {name: 0 if writer.keeps_ignored else int(split.ignored.sum()) for name, split in splits.items()}
    counts = {name: {"images": len(s), "boxes": len(s.boxes) - unmarked[name]} for name, s in splits.items()}
    ignored, unused = sum(unmarked.values()), _images_left_out(snapshot, splits)
    if unused:
        notes.append(f"{unused:,} of the snapshot's images are in none of these splits, and were not written.")
    if ignored:
        notes.append(
            f"{ignored:,} ignored boxes were left out, since {format.upper()} cannot mark them, so other tools will "
            "take those regions for background. --format coco keeps them."
        )
    if rare := [path for path in paths if path.lower().endswith(RARE_SUFFIXES)]:
        notes.append(f"{len(rare):,} images, such as {printable(rare[0])}, are in formats that some tools pass over.")
    return Export(snapshot.id, format.lower(), str(location), list(snapshot.classes), counts, unused, ignored, notes)


def _image_files(writer: Writer, splits: Mapping[str, Split], names: Mapping[str, Sequence[str]]) -> Iterator[File]:
    with progress("Exporting", sum(map(len, splits.values()))) as bar:
        for name, index, data in _originals(splits):
            split = splits[name]
            width, height = split.sizes[index].tolist()
            boxes = slice(*split.box_offsets[index : index + 2])
            labels = split.boxes[boxes], split.classes[boxes], split.ignored[boxes]
            yield from writer.add(name, LabelledImage(names[name][index], data, (width, height), *labels))
            bar.advance()


def _originals(splits: Mapping[str, Split]) -> Iterator[tuple[str, int, bytes]]:
    """Each image's split, index and file, in stored order: splits share row groups, and each is read once."""
    members = [(name, index) for name, split in splits.items() for index in range(len(split))]
    first = next(iter(splits.values()))
    images = Split.blank(first.root, first.shard_names, len(members))
    for column in IMAGE_COLUMNS:
        getattr(images, column)[:] = np.concatenate([getattr(split, column) for split in splits.values()])
    order = np.argsort(images.groups, kind="stable")
    starts = np.unique(images.groups[order], return_index=True)[1]
    step = 1 if first.root.is_local else _GROUPS_PER_REMOTE_READ
    for batch in np.split(order, starts[step::step]):
        for position, data in zip(batch.tolist(), images.read(batch), strict=True):
            name, index = members[position]
            yield name, index, data


def _images_left_out(snapshot: Snapshot, splits: Mapping[str, Split]) -> int:
    stored = np.unique(np.concatenate([snapshot.split(name).hashes for name in snapshot.splits]))
    return int((~is_among(stored, np.concatenate([split.hashes for split in splits.values()]))).sum())
