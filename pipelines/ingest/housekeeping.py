"""Lists snapshots, and frees those that nothing uses."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pipelines.ingest.catalog import read_part
from pipelines.ingest.exclusion import collecting
from pipelines.ingest.shards import stored_shards
from pipelines.ingest.snapshot import ID_PATTERN, MANIFEST, Snapshot, open_snapshot
from pipelines.storage.documents import write_document
from pipelines.storage.location import Entry, Location
from pipelines.storage.roots import home
from yolo_core.errors import InputError


@dataclass(frozen=True)
class Collection:
    removed: list[str]
    in_use: list[str]
    recent: list[str]
    """Kept only because they were ingested lately."""
    freed_bytes: int


def list_snapshots() -> list[Snapshot]:
    """Every complete snapshot, oldest first."""
    root = home()
    folders = _by_folder(root / "snapshots")
    snapshots = [open_snapshot(name, root) for name, files in folders.items() if _is_complete(files)]
    return sorted(snapshots, key=lambda snapshot: snapshot.created)


def keep_for_model(name: str, snapshot_id: str) -> None:
    """The gate needs a version's snapshot for as long as the version, even if its run's folder is deleted."""
    if re.fullmatch(ID_PATTERN, snapshot_id):
        write_document(home() / f"models/{name}/{snapshot_id}.json", "kept snapshot", 1, {"snapshot": snapshot_id})


def collect_garbage(keep_hours: float = 1.0, *, dry_run: bool = False) -> Collection:
    """Delete the snapshots that no run, model or retraining pass names, and the shards that only they needed.

    What was ingested in the last `keep_hours` stays: a run or an evaluation may be about to use it.
    """
    if not keep_hours >= 0:
        raise InputError(f"The hours to keep must be 0 or more, not {keep_hours}.")
    root = home()
    with collecting(root):
        cutoff = time.time() - 3600 * keep_hours

        def is_old(files: Iterable[Entry]) -> bool:
            return all(file.modified <= cutoff for file in files)

        # Only what has the shape of a snapshot is touched, in case the root is shared with other things.
        folders = {n: files for n, files in _by_folder(root / "snapshots").items() if re.fullmatch(ID_PATTERN, n)}
        complete = {name for name, files in folders.items() if _is_complete(files)}
        in_use = complete & set(_named_snapshots(root))
        recent = {name for name in complete - in_use if not is_old(folders[name])}
        needed = {f"{shard}.parquet" for name in in_use | recent for shard in open_snapshot(name, root).shard_names}
        for name in complete - in_use - recent:
            open_snapshot(name, root)  # Refuses a newer format, whose rules this code does not know.
        garbage = [
            file for name, files in folders.items() if name not in in_use | recent and is_old(files) for file in files
        ]
        # Manifests go first, so that a collection that is stopped leaves no snapshot with parts missing.
        garbage.sort(key=lambda file: not file.path.endswith(MANIFEST))
        shards = (file for file in (root / "shards").list() if re.fullmatch(r"[0-9a-f]{24}\.parquet", file.path))
        garbage += [shard for shard in shards if shard.path not in needed and is_old([shard])]
        garbage += _unused_catalogs(root, {shard.path for shard in garbage}, in_use | recent)
        if not dry_run:
            for file in garbage:
                file.location.delete()
            for folder in ("runs", "shards", "snapshots", "catalogs"):
                (root / folder).discard_partial_files()
    return Collection(sorted(complete - in_use - recent), sorted(in_use), sorted(recent), sum(f.size for f in garbage))


def _by_folder(location: Location) -> dict[str, list[Entry]]:
    folders = defaultdict(list)
    for entry in location.list():
        folders[entry.path.partition("/")[0]].append(entry)
    return folders


def _is_complete(files: Iterable[Entry]) -> bool:
    return any(re.fullmatch(f"{ID_PATTERN}/{MANIFEST}", file.path) for file in files)


def _named_snapshots(root: Location) -> Iterator[str]:
    """Every id anywhere in a record, so that a parent's snapshot, or a record of another version, counts too."""
    records = [entry for entry in (root / "runs").list() if entry.path.endswith("/run.json")]
    records += [
        entry for kind in ("retrain", "models") for entry in (root / kind).list() if entry.path.endswith(".json")
    ]
    for record in records:
        yield from _ids_in(record)


def _ids_in(file: Entry) -> list[str]:
    try:
        return re.findall(f'"({ID_PATTERN})"', file.location.read().decode(errors="replace"))
    except FileNotFoundError:
        return []


def _unused_catalogs(root: Location, doomed: set[str], kept: set[str]) -> list[Entry]:
    """The memos of snapshots that are gone, and the catalogs of sources none of whose shards is left."""
    left = {shard for shard in stored_shards(root) if f"{shard}.parquet" not in doomed}
    unused = []
    for name, files in _by_folder(root / "catalogs").items():
        if name == "memos":
            unused += [memo for memo in files if kept.isdisjoint(_ids_in(memo))]
        elif re.fullmatch(r"v\d+-[0-9a-f]{20}", name):
            parts = (read_part(file.location) for file in files if "/images/" in file.path)
            if all(part is None or left.isdisjoint(part["shard"].unique().to_pylist()) for part in parts):
                unused += files
    return unused
