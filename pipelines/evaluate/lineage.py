"""The data behind a run or a version, found through its tags."""

from collections.abc import Mapping
from dataclasses import dataclass

from pipelines.config.data import DataSettings
from pipelines.ingest.snapshot import open_snapshot
from pipelines.ingest.split import Seen, Split
from pipelines.progress import say
from pipelines.references import RUN_ID, find_run, find_version
from yolo_core.errors import InputError

SNAPSHOT_TAG = "rayolo.snapshot"
PARENT_TAG = "rayolo.parent"
_DATA_TAGS = {"train": "rayolo.train_split", "val": "rayolo.val_split", "val_share": "rayolo.val_share"}


@dataclass(frozen=True)
class TrainingData:
    """The two sides of a snapshot as one run used them, with the labels that they had then."""

    snapshot: str
    classes: tuple[str, ...]
    train: Split
    val: Split


def data_settings(tags: Mapping[str, str]) -> DataSettings:
    """How the run divided its snapshot."""
    return DataSettings.model_validate({key: tags[tag] for key, tag in _DATA_TAGS.items() if tag in tags})


def training_data(tags: Mapping[str, str]) -> TrainingData:
    snapshot = open_snapshot(tags.get(SNAPSHOT_TAG, ""))
    return TrainingData(snapshot.id, snapshot.classes, *snapshot.training_splits(data_settings(tags)))


def ancestors_images(*descendants: Mapping[str, str]) -> list[Seen]:
    """The images that any parent, grandparent and so on of these runs was trained on."""
    seen = []
    visited = {""}
    for tags in descendants:
        while (parent := tags.get(PARENT_TAG, "")) not in visited:
            visited.add(parent)
            if not parent.startswith("models:/") and not RUN_ID.fullmatch(parent):
                break  # A weights file, which does not say what it was trained on.
            try:
                tags = find_run(parent).data.tags if RUN_ID.fullmatch(parent) else find_version(parent).tags
                seen.append(Seen.of(training_data(tags).train))
            except InputError as error:
                say(f"What {parent} was trained on is no longer known: {error}")
    return seen
