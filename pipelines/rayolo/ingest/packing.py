"""Checks new images by decoding them, and packs them into shards."""

import hashlib
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rayolo.datasets.index import PHASH_COLUMN, index_columns
from rayolo.datasets.problems import Kind, Problem
from rayolo.datasets.remapped import is_remapped, marked
from rayolo.datasets.shards import COPY_SIDES, encode_shard, shard_location, stored_shards
from rayolo.datasets.split import Split
from rayolo.ingest import limits
from rayolo.ingest.catalog import Catalog, encode_paths
from rayolo.ingest.tree import File, Tree
from rayolo.ingest.workers import Workers, in_batches, read_files
from rayolo.runtime.storage.location import Location
from yolo_core.drawing import encode_jpeg
from yolo_core.errors import InputError
from yolo_core.images import read_header, read_image

_SHARD_BYTES = 64 << 20
# A few hundred images still make enough shards to keep every core busy.
_FEW_IMAGES, _SMALL_SHARD, _LARGE_SHARD = 4096, 64, 512
_WORTH_A_COPY = 1.25  # times a copy's long side
_SLOW_BYTES = 64 << 10  # A PNG, WebP or TIFF above this takes several times a JPEG's time to decode.
_COPY_QUALITY = 92
_PHASH_SIDE = 32


class _Row(NamedTuple):
    hash: bytes = b"0" * 32
    width: int = 1
    height: int = 1
    orientation: int = 1
    phash: int = 0
    tier: int = 0
    shard: str = ""
    row: int = 0
    fault: str | None = None
    pages_note: str | None = None
    bands_note: str | None = None
    remapped: bool = False


_TYPES = (pa.binary(32), *[pa.int32()] * 3, pa.uint64(), pa.int8(), pa.string(), pa.int32())
_TYPES += (*[pa.string()] * 3, pa.bool_())
_SCHEMA = pa.schema(zip((PHASH_COLUMN if name == "phash" else name for name in _Row._fields), _TYPES, strict=True))


class PackedImages(NamedTuple):
    """n images with no paths or boxes yet. Those in `faults` could not be decoded, and their rows mean nothing."""

    images: Split
    orientations: NDArray[np.int32]
    faults: dict[int, str]


def pack_images(
    tree: Tree, paths: Sequence[str], root: Location, workers: Workers, problems: list[Problem]
) -> PackedImages:
    catalog = Catalog(root, tree, "images", _SCHEMA)

    def still_stored(known: pa.Table) -> pa.Table:
        return known.filter(pc.is_in(known["shard"], pa.array(["", *stored_shards(root)])))

    def learn(files: list[File], known: pa.Table) -> list[pa.Table]:
        # An order by the hash of the name mixes neighbouring video frames and folders sorted by class.
        files.sort(key=lambda file: hashlib.sha256(file.path.encode(errors="surrogateescape")).digest())
        batches = in_batches(files, _SMALL_SHARD if len(files) <= _FEW_IMAGES else _LARGE_SHARD, _SHARD_BYTES)
        # A file that was only touched, or copied again, keeps its place in its shard.
        earlier = known.filter(pc.is_in(known["path"], encode_paths([file.path for file in files])))
        return workers.run("Packing images", partial(_pack, root, catalog, earlier.select(_SCHEMA.names)), batches)

    table = catalog.rows_for(tree, paths, learn, still_stored)
    shards = table["shard"].combine_chunks().dictionary_encode()
    images = Split.blank(root, np.array(shards.dictionary.to_pylist(), np.bytes_), len(table))
    images.hashes[:] = table["hash"].to_pylist()
    for image in np.flatnonzero(table["remapped"].to_numpy()):
        images.hashes[image] = marked(images.hashes[image])
    for name, target in index_columns(images)[0].items():
        target[:] = (shards.indices if name == "shard" else table[name]).to_numpy()
    for kind, column in ((Kind.EXTRA_PAGES, "pages_note"), (Kind.EXTRA_BAND, "bands_note")):
        problems += [Problem(kind, paths[image], None, note) for image, note in _given(table[column]).items()]
    return PackedImages(images, table["orientation"].to_numpy(), _given(table["fault"]))


def _given(column: pa.ChunkedArray) -> dict[int, str]:
    rows = np.flatnonzero(column.is_valid().to_numpy())
    return dict(zip(rows.tolist(), column.take(rows).to_pylist(), strict=True))


def _pack(root: Location, catalog: Catalog, earlier: pa.Table, files: Sequence[File]) -> pa.Table:
    """Write one shard, and then its part of the catalog."""
    contents = list(read_files(files, limits.MAX_IMAGE_BYTES))
    hashes = [hashlib.sha256(data).hexdigest()[:32].encode() if data is not None else b"" for data in contents]
    packed = earlier.filter(pc.is_in(earlier["hash"].cast(pa.binary()), pa.array(hashes, pa.binary())))
    rows = {row["hash"]: _Row(*row.values()) for row in packed.to_pylist()}
    rows[b""] = _Row(fault=f"the file is larger than {limits.MAX_IMAGE_BYTES:,} bytes")
    stored: dict[bytes, list[bytes]] = {}
    for digest, data in zip(hashes, contents, strict=True):
        if data is not None and digest not in rows:
            try:
                rows[digest], copies = _examine(digest, data)
            except InputError as error:
                rows[digest] = _Row(fault=str(error))
            else:
                stored[digest] = [*copies, data]
    if stored:
        order = sorted(stored)
        shard = encode_shard(order, [stored[digest] for digest in order])
        name = hashlib.sha256(shard).hexdigest()[:24]
        shard_location(root, name).write(shard)
        rows |= {digest: rows[digest]._replace(shard=name, row=row) for row, digest in enumerate(order)}
    return catalog.record(files, [rows[digest] for digest in hashes])


def _examine(digest: bytes, data: bytes) -> tuple[_Row, list[bytes]]:
    """An image's row, not yet with its place in a shard, and its smaller copies."""
    header = read_header(data)
    long_side = max(header.width, header.height)
    if not header.is_jpeg and len(data) > _SLOW_BYTES:
        sides = sorted({min(side, long_side) for side in COPY_SIDES})
    else:
        sides = [side for side in COPY_SIDES if long_side > _WORTH_A_COPY * side]
    decoded = read_image(data, max(sides, default=2 * _PHASH_SIDE))
    pixels = decoded.pixels
    copies: list[bytes] = []
    for side in reversed(sides):
        size = [max(1, round(length * side / long_side)) for length in (header.width, header.height)]
        pixels = _shrink(pixels, size)
        copies.insert(0, encode_jpeg(pixels, _COPY_QUALITY))
    return _Row(
        digest,
        header.width,
        header.height,
        header.orientation,
        _phash(pixels),
        len(copies),
        pages_note=decoded.pages_note,
        bands_note=decoded.bands_note,
        remapped=is_remapped(data, decoded),
    ), copies


def _shrink(pixels: NDArray[np.uint8], size: Sequence[int]) -> NDArray[np.uint8]:
    # Up to a halving, bilinear skips no pixel, and it is several times as fast as averaging areas.
    method = cv2.INTER_LINEAR if max(pixels.shape[:2]) <= 2 * max(size) else cv2.INTER_AREA
    return np.asarray(cv2.resize(pixels, size, interpolation=method), np.uint8)


def _phash(pixels: NDArray[np.uint8]) -> int:
    """A perceptual hash: the signs of the 64 lowest frequencies. A blank image gives 0."""
    grey = cv2.resize(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), (4 * _PHASH_SIDE, 4 * _PHASH_SIDE))
    grey = cv2.resize(grey, (_PHASH_SIDE, _PHASH_SIDE), interpolation=cv2.INTER_AREA)
    frequencies = cv2.dct(grey.astype(np.float32))[1:9, 1:9]
    return int.from_bytes(np.packbits(frequencies > 0.5).tobytes())
