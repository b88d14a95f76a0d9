"""The index: a split's labels as a Parquet file, one row an image."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import DTypeLike, NDArray

from rayolo.datasets.split import Split, offsets_of
from rayolo.runtime.storage.location import Location

PHASH_COLUMN = "look"  # As the first release stored it.
_GROUP_ROWS = 32_768
_HASH = np.dtype("S32")
_CORNERS = ("x1", "y1", "x2", "y2")


def encode_index(split: Split) -> bytes:
    count = len(split)
    hashes = pa.py_buffer(split.hashes.astype(_HASH).tobytes())
    paths = pa.py_buffer(split.path_offsets), pa.py_buffer(split.path_bytes)
    box_columns = dict(zip(_CORNERS, split.boxes.T, strict=True))
    box_columns |= {"class": split.classes, "ignored": split.ignored.view(np.uint8)}
    image_columns: dict[str, NDArray[Any]] = {"width": split.sizes[:, 0], "height": split.sizes[:, 1]}
    image_columns |= {"shard": split.shards, "row": split.rows, "tier": split.tiers, PHASH_COLUMN: split.phashes}
    columns = {
        "hash": pa.Array.from_buffers(pa.binary(_HASH.itemsize), count, [None, hashes]),
        "path": pa.LargeStringArray.from_buffers(count, *paths),
        **{name: pa.array(values) for name, values in image_columns.items()},
        **{
            name: pa.LargeListArray.from_arrays(split.box_offsets, pa.array(values))
            for name, values in box_columns.items()
        },
    }
    sink = pa.BufferOutputStream()
    pq.write_table(
        pa.table(columns),
        sink,
        row_group_size=_GROUP_ROWS,
        use_dictionary=False,
        compression="lz4",
        write_page_checksum=True,
    )
    return bytes(sink.getvalue())


def read_index(file: Location, root: Location, shard_names: NDArray[np.bytes_]) -> Split:
    """Read a row group at a time into the final arrays, so the peak is little more than they are."""
    with file.open() as stream:
        reader = pq.ParquetFile(stream, pre_buffer=not file.is_local, page_checksum_verification=True)
        groups = [reader.metadata.row_group(group) for group in range(reader.num_row_groups)]
        corner = reader.schema_arrow.get_field_index("x1")
        # Parquet counts an empty list as one value, so this is a little too many.
        room = sum(group.column(corner).num_values for group in groups)
        images = reader.metadata.num_rows
        hashes, sizes = np.empty(images, _HASH), np.empty((images, 2), np.int32)
        shards, rows, tiers = (np.empty(images, kind) for kind in (np.int32, np.int32, np.int8))
        box_counts, path_lengths = np.empty(images, np.int64), np.empty(images, np.int64)
        boxes, classes = np.empty((room, 4), np.float32), np.empty(room, np.int32)
        ignored, paths = np.empty(room, np.bool_), bytearray()
        by_image = {"hash": hashes, "width": sizes[:, 0], "height": sizes[:, 1]}
        by_image |= {"shard": shards, "row": rows, "tier": tiers}
        phashes = np.zeros(images, np.uint64)
        by_image[PHASH_COLUMN] = phashes
        by_box = {**dict(zip(_CORNERS, boxes.T, strict=True)), "class": classes, "ignored": ignored}
        image = box = 0
        for group in range(len(groups)):
            for batch in reader.read_row_group(group, use_threads=False).to_batches():
                here = slice(image, image + len(batch))
                for name, target in by_image.items():
                    target[here] = _values(batch[name], target.dtype)
                for name, target in by_box.items():
                    values = _values(batch[name].flatten(), target.dtype)
                    target[box : box + len(values)] = values
                box_counts[here] = np.diff(_values(batch["x1"], np.int64, extra=1))
                ends = _values(batch["path"], np.int64, extra=1)
                path_lengths[here] = np.diff(ends)
                paths += memoryview(batch["path"].buffers()[2])[ends[0] : ends[-1]]
                image, box = here.stop, box + int(box_counts[here].sum())
    return Split(
        root=root,
        shard_names=shard_names,
        hashes=hashes,
        phashes=phashes,
        sizes=sizes,
        shards=shards,
        rows=rows,
        tiers=tiers,
        path_offsets=offsets_of(path_lengths),
        path_bytes=np.frombuffer(paths, np.uint8),
        box_offsets=offsets_of(box_counts),
        boxes=boxes[:box],
        classes=classes[:box],
        ignored=ignored[:box],
    )


def _values(array: pa.Array, dtype: DTypeLike, extra: int = 0) -> NDArray[Any]:
    """A view of the values, or of a list's or string's offsets. `to_numpy` would import pandas."""
    count = len(array) + extra
    if not count:
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, count, array.offset * np.dtype(dtype).itemsize)
