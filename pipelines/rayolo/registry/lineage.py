"""The data behind a run or a version, found through its tags."""

import functools
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, takewhile

import numpy as np
from numpy.typing import NDArray

from rayolo.config.class_map import ClassMap
from rayolo.config.data import DataSettings
from rayolo.datasets.class_changes import relabelled
from rayolo.datasets.holdout.division import Holdout
from rayolo.datasets.snapshot import open_snapshot
from rayolo.datasets.split import Seen, Split
from rayolo.registry.references import (
    PULLED_FORMAT,
    PULLED_MANIFEST,
    RUN_ID,
    WEIGHTS_FILE,
    ResolvedModel,
    find_run,
    find_version,
)
from rayolo.registry.tags import Tag
from rayolo.registry.tracking.relocation import folder_in_home
from rayolo.registry.tracking.store import client
from rayolo.runs.folder import UNGROUPED, RunFolder
from rayolo.runs.spec import read_images, read_spec
from rayolo.runtime.progress import say
from rayolo.runtime.storage.location import Location
from rayolo.runtime.storage.roots import locate
from rayolo.runtime.tracking_errors import describe_failure
from yolo_core.errors import InputError, RunError

_DATA_TAGS = {
    "train": Tag.TRAIN_SPLIT,
    "val": Tag.VAL_SPLIT,
    "val_share": Tag.VAL_SHARE,
    "val_max": Tag.VAL_MAX,
    "group_by": Tag.GROUP_BY,
}
_LONGEST_TAG = 5000


@dataclass(frozen=True)
class TrainingData:
    """A snapshot's training and validation images as one run used them, with the labels that they had then."""

    snapshot: str
    classes: tuple[str, ...]
    train: Split
    val: Split

    @property
    def holdout(self) -> Holdout:
        return self.train, self.val

    def box_counts(self) -> dict[str, int]:
        """How many boxes of each class were trained on."""
        return self.train.box_counts(self.classes)

    def under(self, changes: ClassMap) -> "TrainingData":
        """With its classes renamed, merged, dropped or ignored."""
        (classes, train), (_, val) = (relabelled(side, self.classes, changes) for side in self.holdout)
        return TrainingData(self.snapshot, tuple(classes), train, val)


def data_tags(settings: DataSettings) -> dict[str, str]:
    text = json.dumps(settings.classes) if settings.classes else ""
    starts = enumerate(range(0, len(text), _LONGEST_TAG))
    pieces = {f"{Tag.CLASS_MAP}{number}": text[start : start + _LONGEST_TAG] for number, start in starts}
    return {tag: str(getattr(settings, key)) for key, tag in _DATA_TAGS.items()} | pieces


def data_settings(tags: Mapping[str, str]) -> DataSettings:
    """How the run named its classes and divided its snapshot. The reverse of `data_tags`."""
    text = "".join(takewhile(bool, (tags.get(f"{Tag.CLASS_MAP}{number}", "") for number in count())))
    division = {key: tags[tag] for key, tag in _DATA_TAGS.items() if tag in tags}
    return DataSettings.model_validate(UNGROUPED | division | {"classes": json.loads(text or "{}")})


def training_data(tags: Mapping[str, str]) -> TrainingData:
    """As the run's spec has it. Without one, the snapshot is divided again as the tags say that it was."""
    snapshot, location = open_snapshot(tags.get(Tag.SNAPSHOT, "")), folder_in_home(tags)
    if location and (spec := read_spec(RunFolder(location))):
        splits = spec.splits(snapshot, read_images(RunFolder(location)))
    else:
        splits = snapshot.training_splits(data_settings(tags), lambda _: None)
    return TrainingData(snapshot.id, snapshot.classes, *splits)


def known_data(tags: Mapping[str, str]) -> TrainingData | None:
    """A run's data, if its snapshot is here."""
    try:
        return training_data(tags)
    except InputError:
        return None


def origin_of(model: ResolvedModel) -> Mapping[str, str]:
    """The tags of the run that trained a model, however that was named. They are empty if the run is not known."""
    if model.version:
        return {**model.version.tags, Tag.RUN: model.version.run_id}
    if RUN_ID.fullmatch(run_id := model.name.removeprefix("run ")):
        return {**find_run(run_id).data.tags, Tag.RUN: run_id}
    if not model.name.endswith(".safetensors"):
        return {}
    pulled = _pulled_from(locate(model.name))
    try:
        checksum = hashlib.sha256(model.data).hexdigest()
        if found := client().search_model_versions(f"tags.`{Tag.CHECKSUM}` = '{checksum}'", 1):
            return {**found[0].tags, Tag.RUN: found[0].run_id or ""}
        return {**find_run(pulled[Tag.RUN]).data.tags, **pulled} if Tag.RUN in pulled else pulled
    except Exception as error:
        if not isinstance(error, InputError | RunError) and describe_failure(error) is None:
            raise
        return pulled  # A file can be scored, and trained from, with its registry out of reach.


def _pulled_from(file: Location) -> Mapping[str, str]:
    manifest = file.parent / PULLED_MANIFEST
    if file.name != WEIGHTS_FILE or not manifest.exists():
        return {}
    source = PULLED_FORMAT.read(manifest, dict).get("source", {})
    # Its parent's name may be another model's in this registry.
    tags = {f"{Tag.PREFIX}{key}": str(value) for key, value in source.items() if key not in ("parent", "class_map")}
    return tags | ({f"{Tag.CLASS_MAP}0": json.dumps(source["class_map"])} if "class_map" in source else {})


def images_trained_on(*models: Mapping[str, str]) -> list[Seen]:
    """The training images of the runs with these tags, and of their parents, grandparents and so on."""
    seen = []
    divisions, parents = set(), {""}
    pending = list(models)
    while pending:
        tags = pending.pop()
        with _if_still_known():
            division = tags.get(Tag.TOKEN) or (tags.get(Tag.SNAPSHOT), data_settings(tags).model_dump_json())
            if Tag.SNAPSHOT in tags and division not in divisions:
                divisions.add(division)
                seen.append(Seen.of(training_data(tags).train))
        # A run's record outlives its versions. Any other parent is a file that does not say what it was trained on.
        parent = tags.get(Tag.PARENT_RUN) or tags.get(Tag.PARENT, "")
        if parent not in parents and (RUN_ID.fullmatch(parent) or parent.startswith("models:/")):
            parents.add(parent)
            with _if_still_known():
                pending.append(find_run(parent).data.tags if RUN_ID.fullmatch(parent) else find_version(parent).tags)
    return seen


@contextmanager
def _if_still_known() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        say(f"Some of what the model was trained on is not known here, so its score may be too high. {error}")


def seen_by_any(trained_on: Sequence[Seen], images: Split) -> NDArray[np.bool_]:
    """Which images are in any of these sets, or are resized or recompressed copies of one that is."""
    return functools.reduce(np.logical_or, (each.includes(images) for each in trained_on), np.zeros(len(images), bool))
