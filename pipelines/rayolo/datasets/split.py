"""One split of a snapshot: its labels in memory, and the way to its images."""

from __future__ import annotations

from binascii import unhexlify
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rayolo.datasets.shards import GROUP_ROWS, read_group, shard_location, tier_for
from rayolo.runtime.storage.location import Location

Indices = Sequence[int] | NDArray[np.integer[Any]]
Hashes = NDArray[np.bytes_]
Mask = NDArray[np.bool_]
IMAGE_COLUMNS = ("hashes", "phashes", "sizes", "shards", "rows", "tiers")
BOX_COLUMNS = ("boxes", "classes", "ignored")
MOST_COPIES = 8
_PARALLEL_REQUESTS = 8


@dataclass(frozen=True, eq=False)
class Split:
    """n images with m boxes, in numpy columns alone, so Ray shares it without a copy.

    Image i has the boxes `box_offsets[i]:box_offsets[i + 1]`.
    """

    root: Location
    shard_names: NDArray[np.bytes_]  # (shards,)
    hashes: NDArray[np.bytes_]  # (n,) 32 hex digits of the original file's SHA-256
    phashes: NDArray[np.uint64]  # (n,) a hash that is likely to survive resizing and recompression; 0 if it is blank
    sizes: NDArray[np.int32]  # (n, 2) upright width, height
    shards: NDArray[np.int32]  # (n,) into shard_names
    rows: NDArray[np.int32]  # (n,) within the shard
    tiers: NDArray[np.int8]  # (n,) the column that holds the original
    path_offsets: NDArray[np.int64]  # (n + 1,) into path_bytes
    path_bytes: NDArray[np.uint8]
    box_offsets: NDArray[np.int64]  # (n + 1,)
    boxes: NDArray[np.float32]  # (m, 4) x1, y1, x2, y2 in pixels of the upright original
    classes: NDArray[np.int32]  # (m,) an ignored region may have ANY_CLASS
    ignored: NDArray[np.bool_]  # (m,) crowd or difficult: neither an object nor background

    @classmethod
    def blank(cls, root: Location, shard_names: NDArray[np.bytes_], images: int, boxes: int = 0) -> Split:
        """Room for so many images and boxes, with no paths."""
        return cls(
            root,
            shard_names,
            hashes=np.zeros(images, "S32"),
            phashes=np.zeros(images, np.uint64),
            sizes=np.zeros((images, 2), np.int32),
            shards=np.zeros(images, np.int32),
            rows=np.zeros(images, np.int32),
            tiers=np.zeros(images, np.int8),
            path_offsets=np.zeros(images + 1, np.int64),
            path_bytes=np.zeros(0, np.uint8),
            box_offsets=np.zeros(images + 1, np.int64),
            boxes=np.zeros((boxes, 4), np.float32),
            classes=np.zeros(boxes, np.int32),
            ignored=np.zeros(boxes, np.bool_),
        )

    def __len__(self) -> int:
        return len(self.hashes)

    @property
    def groups(self) -> NDArray[np.int64]:
        """(n,) equal for the images of one row group, which are fetched together."""
        in_shard = self.rows // GROUP_ROWS
        return self.shards.astype(np.int64) * (int(in_shard.max(initial=0)) + 1) + in_shard

    @property
    def hash_numbers(self) -> NDArray[np.uint64]:
        """(n, 2) the two halves of each hash."""
        return np.frombuffer(unhexlify(self.hashes.tobytes()), ">u8").reshape(-1, 2).astype(np.uint64)

    def box_counts(self, names: Sequence[str]) -> dict[str, int]:
        """How many boxes each of the snapshot's classes has here, ignored regions aside."""
        counts = np.bincount(self.classes[~self.ignored], minlength=len(names))
        return dict(zip(names, counts.tolist(), strict=True))

    def labelled_classes(self, names: Sequence[str]) -> list[str]:
        """The classes that have a box here. A dataset may name classes that it does not have yet."""
        return [name for name, count in self.box_counts(names).items() if count]

    def path(self, index: int) -> str:
        """Where the image was, relative to its source, when the snapshot was made."""
        start, stop = self.path_offsets[index : index + 2]
        return self.path_bytes[start:stop].tobytes().decode()

    def paths(self) -> list[str]:
        text = self.path_bytes.tobytes()
        return [text[start:stop].decode() for start, stop in pairwise(self.path_offsets.tolist())]

    def where(self, kept: Mask) -> Split:
        return self if kept.all() else self.take(np.flatnonzero(kept))

    def with_boxes(self, kept: Mask) -> Split:
        columns = {name: getattr(self, name)[kept] for name in BOX_COLUMNS}
        return replace(self, box_offsets=offsets_of(kept)[self.box_offsets], **columns)

    def take(self, indices: Indices) -> Split:
        """These images, in this order."""
        chosen = np.asarray(indices, np.int64)
        box_offsets, boxes = take_runs(self.box_offsets, chosen)
        path_offsets, characters = take_runs(self.path_offsets, chosen)
        columns = {name: getattr(self, name)[chosen] for name in IMAGE_COLUMNS}
        columns |= {name: getattr(self, name)[boxes] for name in BOX_COLUMNS}
        columns["path_bytes"] = self.path_bytes[characters]
        return replace(self, path_offsets=path_offsets, box_offsets=box_offsets, **columns)

    def read(self, indices: Indices, long_side: int | None = None) -> list[bytes]:
        """Image files: the originals, or the smallest stored copies that serve `long_side`.

        A copy is upright and has the original's shape, so boxes scale by the ratio of the sizes.
        """
        chosen = np.asarray(indices, np.int64)
        tiers = np.minimum(self.tiers[chosen], tier_for(long_side)).tolist()
        shards, rows = self.shards[chosen].tolist(), self.rows[chosen].tolist()
        by_group: dict[tuple[int, int], list[int]] = defaultdict(list)
        for position, (shard, row) in enumerate(zip(shards, rows, strict=True)):
            by_group[shard, row // GROUP_ROWS].append(position)

        def fetch(key: tuple[int, int]) -> dict[int, bytes]:
            shard = shard_location(self.root, self.shard_names[key[0]].decode())
            wanted = [(rows[position] % GROUP_ROWS, tiers[position]) for position in by_group[key]]
            return dict(zip(by_group[key], read_group(shard, key[1], wanted), strict=True))

        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            groups = (map if self.root.is_local else pool.map)(fetch, by_group)
            files = {position: file for group in groups for position, file in group.items()}
        return [files[position] for position in range(len(chosen))]


@dataclass(frozen=True, eq=False)
class Seen:
    """What it takes to recognise a split's images, and their resized or recompressed copies."""

    hashes: NDArray[np.bytes_]
    phashes: NDArray[np.uint64]

    @classmethod
    def of(cls, split: Split) -> Seen:
        return cls(split.hashes, split.phashes)

    def includes(self, images: Split) -> NDArray[np.bool_]:
        return is_among(images.hashes, self.hashes) | is_copy(images.phashes, self.phashes)


def is_among(hashes: Hashes, others: Hashes) -> Mask:
    if not len(others):
        return np.zeros(len(hashes), np.bool_)
    ordered = np.sort(others, kind="stable")  # An index is sorted already, so this is one pass.
    found: Mask = ordered.take(np.searchsorted(ordered, hashes), mode="clip") == hashes
    return found


def is_copy(phashes: NDArray[np.uint64], trained: NDArray[np.uint64]) -> Mask:
    """Which images look like one that is trained on. A phash that many share is a fixed camera's scene, not a copy."""
    known, counts = np.unique(trained[trained != 0], return_counts=True)
    return np.isin(phashes, known[counts <= MOST_COPIES])


def offsets_of(counts: Indices | NDArray[np.bool_]) -> NDArray[np.int64]:
    """(n + 1,) where each of n runs starts, and where the last ends."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def take_runs(
    offsets: NDArray[np.int64], chosen: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.integer[Any]]]:
    """The offsets of the chosen runs laid end to end, and the old index of each of their items."""
    starts = offsets[chosen]
    counts = offsets[chosen + 1] - starts
    taken = offsets_of(counts)
    # One index for each character of a million paths is worth keeping narrow.
    dtype = np.int32 if max(offsets[-1], taken[-1]) < 2**31 else np.int64
    items = np.repeat((starts - taken[:-1]).astype(dtype), counts)
    items += np.arange(len(items), dtype=dtype)
    return taken, items
