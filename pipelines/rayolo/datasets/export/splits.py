"""Which images an export has in each split."""

from rayolo.config.data import DataSettings
from rayolo.datasets.problems import printable
from rayolo.datasets.snapshot import Snapshot
from rayolo.datasets.split import Split
from yolo_core.errors import InputError

_SPLITTING_KEYS = ("train", "val", "val_share", "val_max", "group_by")


def splits_to_export(snapshot: Snapshot, settings: DataSettings) -> tuple[dict[str, Split], list[str]]:
    """`train` and `val` as training has them, and each other split as evaluation has it; and what to say about them."""
    chosen = settings.model_dump(exclude_defaults=True)
    if too_late := [key for key in chosen if key not in _SPLITTING_KEYS]:
        raise InputError(
            f"data.{too_late[0]} applies when a source is read, and a snapshot never changes. Give it to `rayolo "
            f"ingest`, and export the snapshot that it makes. An export takes data.{', data.'.join(_SPLITTING_KEYS)}."
        )
    notes: list[str] = []
    try:
        splits = dict(zip(("train", "val"), snapshot.training_splits(settings, notes.append), strict=True))
    except InputError as error:
        if chosen:
            raise
        # Data that is too little to train on must still be able to leave.
        note = f"The splits are written as the source has them, since training would refuse them: {error}"
        return {name: snapshot.split(name) for name in snapshot.splits}, [printable(note)]
    used = snapshot.split_names(settings)
    if used not in (("train", "val"), ("train", "train")):
        sources = " and ".join(f"`{name}`" for name in dict.fromkeys(used))
        notes.insert(0, f"`train` and `val` come from the snapshot's {sources}.")
    for name in [name for name in snapshot.splits if name not in used]:
        if name in splits:
            notes.append(f"The snapshot's own `{name}` is not written, since training does not use it.")
            continue
        try:
            splits[name] = snapshot.evaluation_split(name, settings)
        except InputError as error:
            notes.append(f"`{name}` is not written: {error}")
    return splits, list(map(printable, notes))
