"""The table of dataset formats. To add one, write a `Writer` and name it here."""

from rayolo.datasets.export.coco import CocoWriter
from rayolo.datasets.export.writer import Writer
from rayolo.datasets.export.yolo import YoloWriter
from yolo_core.errors import InputError

WRITERS: dict[str, type[Writer]] = {"coco": CocoWriter, "yolo": YoloWriter}


def writer_for(format: str) -> type[Writer]:
    if format.lower() not in WRITERS:
        raise InputError(f"There is no dataset format {format!r}. Choose {' or '.join(WRITERS)}.")
    return WRITERS[format.lower()]
