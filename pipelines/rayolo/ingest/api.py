"""Ingest: from labelled datasets to one snapshot."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rayolo.config.class_map import ClassMap
from rayolo.config.data import DataSettings
from rayolo.datasets.exclusion import ingesting
from rayolo.datasets.report import REPORT, Report, describe_split
from rayolo.datasets.shards import stored_shards
from rayolo.datasets.snapshot import Snapshot, open_snapshot, write_snapshot
from rayolo.datasets.split import Hashes
from rayolo.ingest.catalog import RULES_VERSION
from rayolo.ingest.merging import merge_sources
from rayolo.ingest.relabelling import check_mapped_names
from rayolo.ingest.source import check_source, read_source
from rayolo.ingest.tree import Tree
from rayolo.ingest.workers import FileRemoved, Workers
from rayolo.runtime.progress import say
from rayolo.runtime.storage.documents import Format, taking_apart
from rayolo.runtime.storage.location import Location, StorageUnavailable
from rayolo.runtime.storage.roots import home, locate
from yolo_core.errors import InputError

MAX_RETRIES = 20  # In an outage, each follows a request that failed for 13 s or more.
_MEMO_FORMAT = Format("ingest-memo", 2)


def ingest(
    sources: str | Path | Sequence[str | Path],
    settings: DataSettings | None = None,
    *,
    hold_unlabelled: bool = False,
    known: Snapshot | None = None,
) -> Snapshot:
    """Check the sources, merge them by class name, and return their snapshot. Only what has changed is read.

    Args:
        sources: One or more of: a dataset's folder, its .zip or its own file, such as a data YAML; local or at s3://.
        settings: How to read them, as in a job's `data` section.
        hold_unlabelled: Leave out an image until its label file arrives, instead of taking it for background.
        known: An earlier snapshot, whose background images `hold_unlabelled` keeps.
    """
    return ingest_mapped(sources, settings or DataSettings(), {}, hold_unlabelled, known)


def ingest_mapped(
    sources: str | Path | Sequence[str | Path],
    settings: DataSettings,
    inherited: dict[str, str],
    hold_unlabelled: bool = False,
    known: Snapshot | None = None,
) -> Snapshot:
    """As `ingest`, with a model's class map too, which may name classes that these sources lack."""
    root, typed = home(), settings.classes
    settings = settings.model_copy(update={"classes": inherited | typed})
    locations = list(dict.fromkeys(map(locate, [sources] if isinstance(sources, str | Path) else sources)))
    if not locations:
        raise InputError("No source was given. Name a dataset's folder, file or s3:// URL.")
    reading = settings.model_dump(exclude={"val_share", "val_max", "group_by"}), typed
    request = [RULES_VERSION, _MEMO_FORMAT, list(map(str, locations)), reading, hold_unlabelled, known and known.id]
    memo = root / f"catalogs/memos/{hashlib.sha256(json.dumps(request).encode()).hexdigest()[:20]}.json"
    # Storage that fails from the start may have a wrong address, and a disk does not mend itself.
    patient, retries = False, 0
    while True:
        try:
            trees = [Tree(location, root) for location in locations]
            with ingesting(root) as held:
                patient = not all(place.is_local for place in (root, *locations))
                snapshot = _if_unchanged(memo, trees, root)
                if snapshot is None:
                    snapshot = _build(trees, settings, typed, _backgrounds(known) if hold_unlabelled else None, root)
                    _remember(memo, trees, snapshot)
                # Written every time: its age tells garbage collection that the snapshot is in use.
                (snapshot.folder / REPORT).write(snapshot.report.encode())
                if held.unbroken:  # Otherwise a collection may have taken shards, which another round puts back.
                    return snapshot
        except (StorageUnavailable, FileRemoved) as error:
            retries += 1
            if retries > MAX_RETRIES or not (patient or isinstance(error, FileRemoved)):
                raise
            say(f"{error}\nTrying again. What has been read so far is kept.")


def _remember(memo: Location, trees: Sequence[Tree], snapshot: Snapshot) -> None:
    listings = [{"probes": list(tree.probes), "fingerprint": tree.fingerprint()} for tree in trees]
    content = {"snapshot": snapshot.id, "listings": listings, "report": snapshot.report.document()}
    _MEMO_FORMAT.write(memo, content)


def _backgrounds(snapshot: Snapshot | None) -> Hashes:
    splits = map(snapshot.split, snapshot.splits) if snapshot else ()
    return np.concatenate([np.empty(0, "S32"), *(split.hashes[np.diff(split.box_offsets) == 0] for split in splits)])


def _build(
    trees: Sequence[Tree], settings: DataSettings, typed: ClassMap, backgrounds: Hashes | None, root: Location
) -> Snapshot:
    prefixes = {tree: f"{tree.root}/" if len(trees) > 1 else "" for tree in trees}
    with Workers(all_in_s3=not root.is_local and not any(tree.root.is_local for tree in trees)) as workers:
        read = [read_source(tree, settings, backgrounds is not None, root, workers) for tree in trees]
        check_mapped_names(typed, dict.fromkeys(name for each in read for name in each.written_names))
        checked = [check_source(each, settings, backgrounds, root, workers, prefixes[each.tree]) for each in read]
        del read
    classes, splits, problems = merge_sources(checked)
    del checked
    described = {name: describe_split(split, classes) for name, split in splits.items()}
    report = Report([str(tree.source) for tree in trees], described, problems)
    return replace(write_snapshot(root, classes, splits), fresh_report=report)


def _if_unchanged(memo: Location, trees: Sequence[Tree], root: Location) -> Snapshot | None:
    """The snapshot that the same request gave last time, if no file has changed and it is still stored."""
    try:
        last = _MEMO_FORMAT.read(memo, dict)
        with taking_apart(memo):
            snapshot, report = open_snapshot(last["snapshot"], root), Report.from_document(last["report"])
            listings = [(listing["probes"], listing["fingerprint"]) for listing in last["listings"]]
    except (FileNotFoundError, InputError):
        return None
    for tree, (probes, fingerprint) in zip(trees, listings, strict=True):
        tree.repeat(probes)
        if tree.fingerprint() != fingerprint:
            return None
    whole = all((snapshot.folder / index).exists() for index in snapshot.indexes.values())
    whole = whole and set(snapshot.shard_names) <= stored_shards(root)
    return replace(snapshot, fresh_report=report) if whole else None
