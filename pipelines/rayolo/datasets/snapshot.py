"""A snapshot: an immutable, checked dataset in storage, named by its content."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np
from pyarrow import ArrowInvalid

from rayolo.datasets.holdout.division import Holdout, divide, without_copies
from rayolo.datasets.index import encode_index, read_index
from rayolo.datasets.problems import Kind
from rayolo.datasets.report import Report, read_report
from rayolo.datasets.shards import stored_shards
from rayolo.datasets.split import Split
from rayolo.datasets.split_names import usual_split_name
from rayolo.runtime.progress import say
from rayolo.runtime.storage.documents import DamagedDocument, Format, taking_apart
from rayolo.runtime.storage.location import Location, StorageUnavailable
from rayolo.runtime.storage.roots import home
from yolo_core.classes import ANY_CLASS
from yolo_core.errors import InputError, RunError

if TYPE_CHECKING:
    from rayolo.config.data import DataSettings

_FORMAT = Format("snapshot", 2)
MANIFEST = "manifest.json"
_ID_DIGITS = 20
ID_PATTERN = f"[0-9a-f]{{{_ID_DIGITS}}}"


@dataclass(frozen=True)
class Snapshot:
    id: str
    root: Location
    classes: tuple[str, ...]
    splits: dict[str, dict[str, int]]
    """The source's own splits: name -> {"images": n, "boxes": n}."""
    created: str
    shard_names: tuple[str, ...] = field(repr=False)
    indexes: dict[str, str] = field(repr=False)
    fresh_report: Report | None = field(default=None, repr=False, compare=False)

    @property
    def folder(self) -> Location:
        return self.root / f"snapshots/{self.id}"

    @property
    def report(self) -> Report:
        """What the ingest that returned this snapshot found, or else the latest one that did."""
        return self.fresh_report or read_report(self.folder)

    @property
    def held(self) -> int:
        """How many images were left out because their labels have not arrived."""
        return self.report.counts.get(Kind.HELD, 0)

    def split(self, name: str) -> Split:
        """A split as the source gives it, whatever it shares with others."""
        name = usual_split_name(name)
        if name not in self.splits:
            raise InputError(
                f"The dataset has no split {name!r}, only {', '.join(self.splits)}. "
                "Choose with data.train and data.val, or with --split."
            )
        names = np.array(self.shard_names, np.bytes_)
        try:
            return read_index(self.folder / self.indexes[name], self.root, names)
        except (OSError, ArrowInvalid) as error:
            raise RunError(f"{self.folder} is damaged or gone ({error}). Delete it and ingest again.") from error

    def split_names(self, settings: DataSettings) -> tuple[str, str]:
        """The splits that training takes its images and its validation images from: one twice, if it holds some out."""
        train, val = usual_split_name(settings.train), usual_split_name(settings.val)
        if train == "train" and train not in self.splits:
            train = next((name for name in self.splits if name == "trainval" or len(self.splits) == 1), train)
        return train, train if val == "val" and val not in self.splits else val

    def training_splits(
        self, settings: DataSettings, tell: Callable[[str], None] = say, parent: Holdout | None = None
    ) -> Holdout:
        """The images to train on and those to validate on. They never share one, and `tell` hears what that took.

        Where rayolo holds images out, those of `parent`, the starting weights' data, keep their sides.
        """
        holdout = divide(self.split_names(settings), self.split, settings, self.folder, parent, tell)
        for name, split in zip(("training", "validation"), holdout, strict=True):
            if split.ignored.all():
                raise InputError(
                    f"The {len(split)} {name} images have no boxes. Label more images, choose other splits with "
                    f"data.train and data.val (of {', '.join(self.splits)}), or set data.group_by."
                )
        return holdout

    def evaluation_split(
        self, name: str | None = None, settings: DataSettings | None = None, parent: Holdout | None = None
    ) -> Split:
        """The split `name`; by default the one that training validates on, or the only one."""
        from rayolo.config.data import DataSettings  # Readers of images do without pydantic.

        settings = settings or DataSettings()
        name = name and usual_split_name(name)
        if len(self.splits) == 1 and (name is None or name in self.splits):
            return self.split(next(iter(self.splits)))
        train_name = self.split_names(settings)[0]
        if train_name in self.splits and name in (None, usual_split_name(settings.val)):
            return divide(self.split_names(settings), self.split, settings, self.folder, parent, say)[1]
        if train_name in self.splits and name == "test" != train_name:
            return without_copies(self.split(name), self.split(train_name), say)
        return self.split(name or settings.val)

    def report_files(self) -> dict[str, bytes]:
        """The report as text and as JSON, and a picture of labelled samples."""
        from rayolo.datasets.samples import draw_samples

        return {
            "report.txt": self.report.text(examples=None).encode(),
            "report.json": self.report.encode(),
            "samples.jpg": draw_samples(self.split(next(iter(self.splits))), self.classes),
        }


class _Manifest(TypedDict):
    created: str
    classes: list[str]
    splits: dict[str, dict[str, int]]
    indexes: dict[str, str]
    shards: list[str]


def open_snapshot(snapshot_id: str, root: Location | None = None) -> Snapshot:
    """Return a stored snapshot.

    Args:
        snapshot_id: Its id, as `ingest` and `list_snapshots` give it.
        root: The storage root that holds it. By default, RAYOLO_HOME.
    """
    root = root or home()
    try:
        if not re.fullmatch(ID_PATTERN, snapshot_id):
            raise FileNotFoundError(snapshot_id)
        location = root / f"snapshots/{snapshot_id}/{MANIFEST}"
        with taking_apart(location):
            manifest = _FORMAT.read(location, _Manifest)
            for name, counts in manifest["splits"].items():
                if name not in manifest["indexes"] or not {"images", "boxes"} <= counts.keys():
                    raise KeyError(name)
    except FileNotFoundError:
        raise InputError(f"There is no snapshot {snapshot_id!r} in {root}. See `rayolo snapshots list`.") from None
    except DamagedDocument as error:
        raise DamagedDocument(f"{error} Ingest the same data again to repair it.") from error
    classes, shards = tuple(manifest["classes"]), tuple(manifest["shards"])
    return Snapshot(snapshot_id, root, classes, manifest["splits"], manifest["created"], shards, manifest["indexes"])


def content_id(classes: Sequence[str], splits: Mapping[str, Split]) -> str:
    """A hash of images, labels and splits, but not of file names or of where anything is stored."""
    outline = [1, list(classes), sorted((name, len(s)) for name, s in splits.items())]
    digest = hashlib.sha256(json.dumps(outline).encode())
    for name in sorted(splits):
        split = splits[name]
        for column in (split.hashes, split.box_offsets, split.boxes, split.classes, split.ignored):
            digest.update(np.ascontiguousarray(column).data)
    return digest.hexdigest()[:_ID_DIGITS]


def write_snapshot(root: Location, classes: Sequence[str], splits: Mapping[str, Split]) -> Snapshot:
    """Store splits that share one list of shard names, unless the same content is there already."""
    snapshot_id = content_id(classes, splits)
    folder = root / f"snapshots/{snapshot_id}"
    shard_names = [name.decode() for name in next(iter(splits.values())).shard_names]
    replaced = None
    try:
        replaced = (folder / MANIFEST).read_versioned()[1]
        existing = open_snapshot(snapshot_id, root)
        for name in splits:
            existing.split(name)
    except StorageUnavailable:
        raise
    except (FileNotFoundError, DamagedDocument, RunError):
        pass  # The id is the content's, so what is written below repairs a damaged manifest or index.
    else:
        # Other shards serve as well as ours, unless somebody has deleted them.
        others = set(existing.shard_names) - set(shard_names)
        if not others or others <= stored_shards(root):
            return existing
    manifest: dict[str, Any] = {
        "created": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "classes": list(classes),
        "splits": {name: {"images": len(s), "boxes": len(s.boxes)} for name, s in splits.items()},
        "indexes": {},
        "shards": shard_names,
    }
    for name, split in splits.items():
        # Named by content, so two ingests that race to one snapshot cannot mix their files.
        index = encode_index(split)
        manifest["indexes"][name] = f"index-{hashlib.sha256(index).hexdigest()[:16]}.parquet"
        (folder / manifest["indexes"][name]).write(index)
    # Version 2 only adds regions that are ignored for every class, so without them older workers can read it.
    needed = _FORMAT if any(ANY_CLASS in split.classes for split in splits.values()) else _FORMAT._replace(version=1)
    (folder / MANIFEST).write_if(needed.encode(manifest), replaced)
    return open_snapshot(snapshot_id, root)
