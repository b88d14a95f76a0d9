"""Shards: the Parquet files that hold image bytes, shared between snapshots.

A shard has three columns of image files, one for each tier. An image's original is in the column of
its own tier, and smaller JPEG copies are in the columns below. So a reader that needs 640 pixels
fetches one column and never passes over a large original.
"""

from collections.abc import Sequence
from functools import lru_cache

import pyarrow as pa
import pyarrow.parquet as pq

from rayolo.runtime.storage.location import Location
from yolo_core.errors import RunError

GROUP_ROWS = 16
COPY_SIDES = (640, 1280)
TIER_COLUMNS = ("small", "medium", "large")


def shard_location(root: Location, name: str) -> Location:
    return root / f"shards/{name}.parquet"


def stored_shards(root: Location) -> set[str]:
    return {entry.path.removesuffix(".parquet") for entry in (root / "shards").list()}


def tier_for(long_side: int | None) -> int:
    """The lowest tier that is enough for `long_side`; None asks for originals."""
    return len(COPY_SIDES) if long_side is None else sum(long_side > side for side in COPY_SIDES)


def encode_shard(hashes: Sequence[bytes], images: Sequence[Sequence[bytes]]) -> bytes:
    """images: for each, its files from the lowest tier up, ending with the original."""
    columns = {"hash": pa.array(hashes, pa.binary())}
    for tier, column in enumerate(TIER_COLUMNS):
        files = [files[tier] if tier < len(files) else None for files in images]
        columns[column] = pa.array(files, pa.binary())
    return encode_table(pa.table(columns), row_group_size=GROUP_ROWS, compression="none", write_statistics=False)


def encode_table(table: pa.Table, compression: str = "lz4", **options: object) -> bytes:
    """A Parquet file whose pages have checksums, so that damage is noticed."""
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression=compression, use_dictionary=False, write_page_checksum=True, **options)
    return bytes(sink.getvalue())


def read_group(shard: Location, group: int, wanted: Sequence[tuple[int, int]]) -> list[bytes]:
    """The files at each (row within the row group, tier)."""
    columns = sorted({TIER_COLUMNS[tier] for _, tier in wanted})
    try:
        footer, size = _footer(shard)
        with shard.open(size) as file:
            reader = pq.ParquetFile(file, metadata=footer, pre_buffer=False, page_checksum_verification=True)
            table = reader.read_row_group(group, columns, use_threads=False)
    except (OSError, pa.ArrowInvalid) as error:
        raise RunError(f"{shard} is missing or damaged ({error}). Delete it and ingest the source again.") from error
    return [table[TIER_COLUMNS[tier]][row].as_py() for row, tier in wanted]


@lru_cache(maxsize=4096)
def _footer(shard: Location) -> tuple[pq.FileMetaData, int]:
    with shard.open() as file:
        return pq.read_metadata(file), file.seek(0, 2)


def read_part(part: Location) -> pa.Table | None:
    """A part of a catalog of shards. None if it is merged away or damaged, which costs only a second reading."""
    try:
        return pq.ParquetFile(pa.BufferReader(part.read()), page_checksum_verification=True).read()
    except (OSError, ValueError, pa.ArrowException):
        return None
