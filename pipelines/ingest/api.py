"""Ingest: from labelled datasets to one snapshot."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipelines.config.data import DataSettings
from pipelines.ingest.catalog import RULES_VERSION
from pipelines.ingest.exclusion import ingesting
from pipelines.ingest.merging import merge_sources
from pipelines.ingest.report import REPORT, Report, describe_split
from pipelines.ingest.shards import stored_shards
from pipelines.ingest.sides import Hashes
from pipelines.ingest.snapshot import Snapshot, open_snapshot, write_snapshot
from pipelines.ingest.source import check_source
from pipelines.ingest.tree import Tree
from pipelines.ingest.workers import Workers
from pipelines.storage.documents import read_document, write_document
from pipelines.storage.location import Location
from pipelines.storage.roots import home, locate
from yolo_core.errors import InputError

_MEMO_FORMAT = ("ingest-memo", 2)


def ingest(
    sources: str | Path | Sequence[str | Path],
    settings: DataSettings | None = None,
    *,
    hold_unlabelled: bool = False,
    known: Snapshot | None = None,
) -> Snapshot:
    """Check the sources, merge them by class name, and return their snapshot. Only what has changed is read.

    An image with no label file is taken to show no objects; with `hold_unlabelled` it is left out until one arrives,
    unless the snapshot `known` already has it with no boxes.
    """
    settings, root = settings or DataSettings(), home()
    locations = list(dict.fromkeys(map(locate, [sources] if isinstance(sources, str | Path) else sources)))
    if not locations:
        raise InputError("No source was given. Name a dataset's folder, file or s3:// URL.")
    trees = [Tree(location, root) for location in locations]
    reading = settings.model_dump(exclude={"train", "val", "val_share"})
    request = json.dumps(
        [RULES_VERSION, _MEMO_FORMAT, list(map(str, locations)), reading, hold_unlabelled, known and known.id]
    )
    memo = root / f"catalogs/memos/{hashlib.sha256(request.encode()).hexdigest()[:20]}.json"
    with ingesting(root):
        snapshot = _if_unchanged(memo, trees, root)
        if snapshot is None:
            snapshot = _build(trees, settings, _backgrounds(known) if hold_unlabelled else None, root)
            listings = [{"probes": list(tree.probes), "fingerprint": tree.fingerprint()} for tree in trees]
            content = {"snapshot": snapshot.id, "listings": listings, "report": snapshot.report.document()}
            write_document(memo, *_MEMO_FORMAT, content)
        # Written every time: its age tells garbage collection that the snapshot is in use.
        (snapshot.folder / REPORT).write(snapshot.report.encode())
    return snapshot


def _backgrounds(snapshot: Snapshot | None) -> Hashes:
    splits = map(snapshot.split, snapshot.splits) if snapshot else ()
    return np.concatenate([np.empty(0, "S32"), *(split.hashes[np.diff(split.box_offsets) == 0] for split in splits)])


def _build(trees: Sequence[Tree], settings: DataSettings, backgrounds: Hashes | None, root: Location) -> Snapshot:
    prefixes = [f"{tree.root}/" if len(trees) > 1 else "" for tree in trees]
    with Workers(all_in_s3=not root.is_local and not any(tree.root.is_local for tree in trees)) as workers:
        checked = [
            check_source(tree, settings, backgrounds, root, workers, prefix)
            for tree, prefix in zip(trees, prefixes, strict=True)
        ]
    classes, splits, problems = merge_sources(checked)
    del checked
    described = {name: describe_split(split, classes) for name, split in splits.items()}
    report = Report([str(tree.source) for tree in trees], described, problems)
    return replace(write_snapshot(root, classes, splits), fresh_report=report)


def _if_unchanged(memo: Location, trees: Sequence[Tree], root: Location) -> Snapshot | None:
    """The snapshot that the same request gave last time, if no file has changed and it is still stored."""
    try:
        last = read_document(memo, *_MEMO_FORMAT)
        snapshot = open_snapshot(last["snapshot"], root)
    except (FileNotFoundError, InputError):
        return None
    for tree, listing in zip(trees, last["listings"], strict=True):
        tree.repeat(listing["probes"])
        if tree.fingerprint() != listing["fingerprint"]:
            return None
    if not set(snapshot.shard_names) <= stored_shards(root):
        return None
    return replace(snapshot, fresh_report=Report.from_document(last["report"]))
