"""Lists snapshots, and frees those that nothing uses and the checkpoints of finished runs."""

import json
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from rayolo.datasets.exclusion import collecting
from rayolo.datasets.shards import read_part, stored_shards
from rayolo.datasets.snapshot import ID_PATTERN, MANIFEST, Snapshot, open_snapshot
from rayolo.runtime.progress import say
from rayolo.runtime.storage.documents import DamagedDocument, Format
from rayolo.runtime.storage.location import Entry, Location
from rayolo.runtime.storage.roots import home
from yolo_core.errors import InputError, RunError


@dataclass(frozen=True)
class Collection:
    removed: list[str]
    in_use: list[str]
    recent: list[str]
    """Kept only because they were ingested lately."""
    freed_bytes: int
    checkpoints: int
    """How many checkpoints of finished runs were freed."""
    damage: list[str]
    """For each damaged file that kept something from being freed, what to do about it."""


def list_snapshots() -> list[Snapshot]:
    """Return every complete snapshot in RAYOLO_HOME, oldest first. A damaged one is named on stderr and left out."""
    root, snapshots = home(), []
    for name, files in _by_folder(root / "snapshots").items():
        if _is_complete(files):
            try:
                snapshots.append(open_snapshot(name, root))
            except DamagedDocument as error:
                say(f"Left out: {error} If nothing uses it, `rayolo snapshots gc` frees it.")
    return sorted(snapshots, key=lambda snapshot: snapshot.created)


def keep_for_model(name: str, snapshot_id: str) -> None:
    """The gate needs a version's snapshot for as long as the version, even if its run's folder is deleted."""
    if re.fullmatch(ID_PATTERN, snapshot_id):
        Format("kept snapshot", 1).write(home() / f"models/{name}/{snapshot_id}.json", {"snapshot": snapshot_id})


def collect_garbage(keep_hours: float = 1.0, *, dry_run: bool = False) -> Collection:
    """Delete the snapshots that no run, model or retraining pass names, the shards that only they needed, and the
    checkpoints of finished runs. Whatever a damaged file may have named stays. Returns what was freed and kept.

    Args:
        keep_hours: What was ingested in this many hours stays, since a run or an evaluation may be about to use it.
        dry_run: Delete nothing, and return what would be freed.
    """
    if not keep_hours >= 0:
        raise InputError(f"The hours to keep must be 0 or more, not {keep_hours}.")
    root = home()
    with collecting(root) as held:
        cutoff = time.time() - 3600 * keep_hours

        def is_old(files: Iterable[Entry]) -> bool:
            return all(file.modified <= cutoff for file in files)

        # Only what has the shape of a snapshot is touched, in case the root is shared with other things.
        folders = {n: files for n, files in _by_folder(root / "snapshots").items() if re.fullmatch(ID_PATTERN, n)}
        shards = [file for file in (root / "shards").list() if re.fullmatch(r"[0-9a-f]{24}\.parquet", file.path)]
        run_files = list((root / "runs").list())
        complete = {name for name, files in folders.items() if _is_complete(files)}
        named, bad_records = _named_snapshots(root, run_files)
        in_use = (named & folders.keys()) | (complete if bad_records else set())
        recent = {name for name in complete - in_use if not is_old(folders[name])}
        kept = in_use | recent
        needed, bad_snapshots = _needed_shards(root, kept, {shard.path for shard in shards})
        for name in complete - kept:
            with suppress(DamagedDocument):
                open_snapshot(name, root)  # Refuses a newer format, whose rules this code does not know.
        garbage = [file for name, files in folders.items() if name not in kept and is_old(files) for file in files]
        # Manifests go first, so that a collection that is stopped leaves no snapshot with parts missing.
        garbage.sort(key=lambda file: not file.path.endswith(MANIFEST))
        garbage += [shard for shard in shards if shard.path not in needed and is_old([shard])]
        garbage += _unused_catalogs(root, {shard.path for shard in garbage}, kept)
        checkpoints = _spent_checkpoints(root, run_files)
        garbage += checkpoints
        if not dry_run:
            for file in garbage:
                if not held.unbroken:
                    raise RunError(
                        f"{root} was out of reach for so long that an ingest may have begun. Run this again."
                    )
                file.location.delete()
            for folder in ("runs", "shards", "snapshots", "catalogs"):
                (root / folder).discard_partial_files()
    freed, damage = sum(file.size for file in garbage), bad_records + bad_snapshots
    return Collection(sorted(complete - kept), sorted(in_use), sorted(recent), freed, len(checkpoints), damage)


def _by_folder(location: Location) -> dict[str, list[Entry]]:
    folders = defaultdict(list)
    for entry in location.list():
        folders[entry.path.partition("/")[0]].append(entry)
    return folders


def _is_complete(files: Iterable[Entry]) -> bool:
    return any(re.fullmatch(f"{ID_PATTERN}/{MANIFEST}", file.path) for file in files)


def _named_snapshots(root: Location, run_files: Sequence[Entry]) -> tuple[set[str], list[str]]:
    """Every id anywhere in a record, so that a parent's snapshot, or a record of another version, counts too.

    Also returns a message for each record that is too damaged to say which snapshot it needs.
    """
    records = [entry for entry in run_files if entry.path.endswith("/run.json")]
    for kind in ("retrain", "models"):
        records += [entry for entry in (root / kind).list() if re.search(r"(?<!/lease)\.json$", entry.path)]
    named, damage = set(), []
    for record in records:
        ids = _ids_in(record) + re.findall(rf"/({ID_PATTERN})\.json$", record.path)
        named.update(ids)
        if not ids and _is_damaged(record.location):
            damage.append(f"{record.location} is damaged, so every snapshot was kept. Restore it or delete it.")
    return named, damage


def _needed_shards(root: Location, snapshots: set[str], stored: set[str]) -> tuple[set[str], list[str]]:
    """The shard files that the snapshots need, and a message for each damaged snapshot, which may need any."""
    needed, damage = set(), []
    for name in sorted(snapshots):
        folder, own = root / f"snapshots/{name}", None
        if (folder / MANIFEST).exists():
            with suppress(DamagedDocument):
                own = {f"{shard}.parquet" for shard in open_snapshot(name, root).shard_names}
        if own is None or not own <= stored:  # A name that is not there may be a garbled one.
            damage.append(
                f"{folder} is damaged, so every shard was kept. "
                "Ingest the same data again to repair it, or delete that folder."
            )
        needed |= own or set()
    return stored if damage else needed, damage


def _spent_checkpoints(root: Location, run_files: Sequence[Entry]) -> list[Entry]:
    """Those of runs that have their result and their best weights. A run that lacks either still needs them."""
    paths, spent = {entry.path for entry in run_files}, []
    for entry in run_files:
        run = re.fullmatch(r"([^/]+/[^/]+)/checkpoints/step-\d+\.safetensors", entry.path)
        if run and {f"{run[1]}/result.json", f"{run[1]}/best.safetensors"} <= paths:
            spent += [] if _is_damaged(root / f"runs/{run[1]}/result.json") else [entry]
    return spent


def _is_damaged(document: Location) -> bool:
    try:
        return not isinstance(json.loads(document.read()), dict)
    except FileNotFoundError:
        return False
    except (ValueError, RecursionError):
        return True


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
