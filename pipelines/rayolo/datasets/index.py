"""The index: a split's labels as a Parquet file, one row an image."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import DTypeLike, NDArray

from rayolo.datasets.shards import encode_table
from rayolo.datasets.split import BOX_COLUMNS, Split
from rayolo.runtime.storage.location import Location

PHASH_COLUMN = "look"  # As the first release stored it.
_GROUP_ROWS = 32_768
_HASH = np.dtype("S32")
_CORNERS = ("x1", "y1", "x2", "y2")


def index_columns(split: Split) -> tuple[dict[str, NDArray[Any]], dict[str, NDArray[Any]]]:
    """Views of the split's numbers by the names of their columns: those of an image, and those of a box."""
    by_image: dict[str, NDArray[Any]] = {"width": split.sizes[:, 0], "height": split.sizes[:, 1]}
    by_image |= {"shard": split.shards, "row": split.rows, "tier": split.tiers, PHASH_COLUMN: split.phashes}
    by_box = dict(zip(_CORNERS, split.boxes.T, strict=True))
    return by_image, by_box | {"class": split.classes, "ignored": split.ignored.view(np.uint8)}


def encode_index(split: Split) -> bytes:
    by_image, by_box = index_columns(split)
    hashes, *paths = map(pa.py_buffer, (split.hashes.astype(_HASH).tobytes(), split.path_offsets, split.path_bytes))
    columns = {
        "hash": pa.Array.from_buffers(pa.binary(_HASH.itemsize), len(split), [None, hashes]),
        "path": pa.LargeStringArray.from_buffers(len(split), *paths),
        **{name: pa.array(values) for name, values in by_image.items()},
        **{name: pa.LargeListArray.from_arrays(split.box_offsets, pa.array(values)) for name, values in by_box.items()},
    }
    return encode_table(pa.table(columns), row_group_size=_GROUP_ROWS)


def read_index(file: Location, root: Location, shard_names: NDArray[np.bytes_]) -> Split:
    """Read a row group at a time into the final arrays, so the peak is little more than they are."""
    with file.open() as stream:
        reader = pq.ParquetFile(stream, pre_buffer=not file.is_local, page_checksum_verification=True)
        groups, corner = range(reader.num_row_groups), reader.schema_arrow.get_field_index("x1")
        # Parquet counts an empty list as one value, so this is a little too many.
        room = sum(reader.metadata.row_group(group).column(corner).num_values for group in groups)
        split, paths = Split.blank(root, shard_names, reader.metadata.num_rows, room), bytearray()
        by_image, by_box = index_columns(split)
        image = box = 0
        for group in groups:
            for batch in reader.read_row_group(group, use_threads=False).to_batches():
                box_ends, path_ends = (_values(batch[name], np.int64, extra=1) for name in ("x1", "path"))
                images, boxes = slice(image, image + len(batch)), slice(box, box + int(box_ends[-1] - box_ends[0]))
                for name, target in {"hash": split.hashes, **by_image}.items():
                    target[images] = _values(batch[name], target.dtype)
                for name, target in by_box.items():
                    target[boxes] = _values(batch[name].flatten(), target.dtype)
                split.box_offsets[1:][images] = box_ends[1:] - box_ends[0] + box
                split.path_offsets[1:][images] = path_ends[1:] - path_ends[0] + len(paths)
                paths += memoryview(batch["path"].buffers()[2])[path_ends[0] : path_ends[-1]]
                image, box = images.stop, boxes.stop
    filled = {name: getattr(split, name)[:box] for name in BOX_COLUMNS}
    return replace(split, path_bytes=np.frombuffer(paths, np.uint8), **filled)


def _values(array: pa.Array, dtype: DTypeLike, extra: int = 0) -> NDArray[Any]:
    """A view of the values, or of a list's or string's offsets. `to_numpy` would import pandas."""
    count = len(array) + extra
    if not count:
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, count, array.offset * np.dtype(dtype).itemsize)
