"""The sides that a snapshot's images were given, kept so that they have them in every later snapshot too."""

import hashlib
import json
from contextlib import suppress

import numpy as np
import pyarrow as pa

from rayolo.datasets.holdout.sides import Side, Sides
from rayolo.datasets.shards import encode_table, read_part
from rayolo.datasets.split import Split
from rayolo.runtime.storage.location import Location
from yolo_core.errors import InputError

_VERSION = 1
_MOST_RECORDS = 100


def record_of(snapshot_folder: Location, *settings: object) -> Location:
    key = hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:16]
    return snapshot_folder / f"holdout-v{_VERSION}-{key}.parquet"


def write_sides(record: Location, images: Split, sides: Sides) -> None:
    with suppress(InputError):  # A read-only home gets no later snapshot to keep them for.
        record.write(encode_table(pa.table({"hash": images.hash_numbers[:, 0], "side": sides})))


def read_sides(record: Location, images: Split) -> Sides:
    """An image that the record lacks is `NEW`, as all are if it is missing or damaged."""
    if (table := read_part(record)) is None:
        return np.zeros(len(images), np.int8)
    hashes, wanted = table["hash"].to_numpy(), images.hash_numbers[:, 0]
    rows = np.searchsorted(hashes, wanted).clip(max=len(hashes) - 1)
    return np.where(hashes[rows] == wanted, table["side"].to_numpy()[rows], Side.NEW).astype(np.int8)


def earlier_sides(record: Location, images: Split) -> Sides:
    """From other snapshots that were divided with the same settings, wherever their sources lay.

    Where they disagree, the one that has most of these images counts.
    """
    others = [entry for entry in record.parent.parent.list() if entry.path.endswith(f"/{record.name}")]
    sides, most = np.zeros(len(images), np.int8), 0
    for entry in sorted(others, key=lambda entry: -entry.modified)[:_MOST_RECORDS]:
        theirs = read_sides(entry.location, images)
        shared = int(np.count_nonzero(theirs))
        first, second = (theirs, sides) if shared > most else (sides, theirs)
        sides, most = np.where(first == Side.NEW, second, first), max(most, shared)
    return sides
