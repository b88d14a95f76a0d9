"""The table of predictions: a row for each image or video frame, and one for each file that failed."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from rayolo.predict.inputs import Item
from yolo_core.detections import Detections
from yolo_core.errors import InputError, RunError

Record = dict[str, Any]

_DETECTION = pa.struct(
    [("name", pa.string()), ("class_id", pa.int32()), ("score", pa.float64()), ("box", pa.list_(pa.float64()))]
)
SCHEMA = pa.schema(
    [
        ("source", pa.string()),
        ("frame", pa.int64()),
        ("seconds", pa.float64()),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("detections", pa.list_(_DETECTION)),
        ("annotated", pa.string()),
        ("error", pa.string()),
        ("note", pa.string()),
    ]
)


def found_record(item: Item, size: tuple[int, int], found: Detections, names: Sequence[str]) -> Record:
    columns = found.classes.tolist(), found.scores.astype(float).round(5).tolist(), found.boxes.astype(float).round(2)
    return {
        "source": _text(item.source),
        "width": size[0],
        "height": size[1],
        "detections": [
            {"name": names[index], "class_id": index, "score": score, "box": box.tolist()}
            for index, score, box in zip(*columns, strict=True)
        ],
        "annotated": item.annotated and _text(item.annotated),
    }


def failed_record(item: Item, error: Exception) -> Record:
    return {"source": _text(item.source), "error": "it is gone" if type(error) is FileNotFoundError else _reason(error)}


def uncopied_record(item: Item, error: Exception) -> Record:
    reason = f"its annotated copy could not be written: {_reason(error)}"
    return {"source": _text(item.source), "annotated": None, "error": reason}


def to_table(records: Sequence[Record]) -> pa.Table:
    return pa.Table.from_pylist(records, SCHEMA)


def _reason(error: Exception) -> str:
    return _text(error if isinstance(error, InputError | RunError) else f"{type(error).__name__}: {error}").strip()


def _text(value: object) -> str:
    """A file's name need not be valid Unicode, but a table's text must be."""
    return str(value).encode(errors="backslashreplace").decode()
