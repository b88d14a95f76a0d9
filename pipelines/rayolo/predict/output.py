"""The output folder: the predictions as JSON or Parquet, and annotated copies."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from rayolo.runtime.storage.documents import Format
from rayolo.runtime.storage.location import Location
from yolo_core.errors import InputError

FORMATS = ("json", "parquet")
ANNOTATED = "annotated"
_MARKER = ".rayolo-predict.json"
_MARKER_FORMAT, _FORMAT = Format("prediction-folder", 1), Format("predictions", 1)


def claim(folder: Location) -> None:
    """Mark `folder` as one whose predictions may be replaced, unless those names hold somebody's own files."""
    if folder.entry() is not None:
        raise InputError(f"{folder} is a file. --output is a folder.")
    if (folder / _MARKER).exists():
        _MARKER_FORMAT.read(folder / _MARKER, dict)
        return
    for name in (ANNOTATED, *(f"predictions.{format}" for format in FORMATS)):
        if (folder / name).exists():
            raise InputError(f"{folder / name} exists, and `rayolo predict` did not write it. Give another --output.")
    _MARKER_FORMAT.write(folder / _MARKER, {})


def write_predictions(folder: Location, format: str, table: pa.Table, description: Mapping[str, Any]) -> Location:
    """Write `predictions.json` or `predictions.parquet`, in place of any earlier one of either kind."""
    header = _FORMAT.encode(description)
    file = folder / f"predictions.{format}"
    file.write(_as_parquet(table, header) if format == "parquet" else _as_json(table, header))
    for other in set(FORMATS) - {format}:
        (folder / f"predictions.{other}").delete()
    return file


def rows(table: pa.Table) -> Iterator[dict[str, Any]]:
    """The rows as plain values, without the keys that do not apply to them."""
    for batch in table.to_batches(1024):
        for row in batch.to_pylist():
            yield {key: value for key, value in row.items() if value is not None}


def _as_parquet(table: pa.Table, header: bytes) -> bytes:
    sink = pa.BufferOutputStream()
    pyarrow.parquet.write_table(table.replace_schema_metadata({"rayolo": header}), sink, compression="zstd")
    return bytes(sink.getvalue())


def _as_json(table: pa.Table, header: bytes) -> bytes:
    """One document with a line for each row, so that the rows never all exist as Python objects."""
    lines = b",\n".join(json.dumps(row).encode() for row in rows(table))
    return header.removesuffix(b"\n}") + b',\n "predictions": [\n' + lines + b"\n]}\n"
