"""Darknet datasets: YOLO's label files, described by a .data file."""

import re
from dataclasses import replace

from rayolo.config.data import DataSettings
from rayolo.ingest import limits
from rayolo.ingest.dataset import Dataset
from rayolo.ingest.readers import yolo
from rayolo.ingest.readers.class_names import check_count
from rayolo.ingest.tree import Tree
from yolo_core.errors import InputError


def _read(tree: Tree, files: list[str], settings: DataSettings) -> Dataset:
    reader, document = yolo.Reader(tree, files[0], settings), {}
    for number, line in enumerate(tree.lines(files[0], limits.MAX_LABEL_BYTES), 1):
        if line and not line.startswith(("#", ";")):
            key, equals, value = (part.strip() for part in line.partition("="))
            if not equals or key.lower() in document:
                raise InputError(f"{reader.where}, line {number}: expected `key = value`, with each key once.")
            document[key.lower()] = re.sub(r"\s+#.*", "", value)
    if document.get("names"):
        check_count(document.get("classes"), reader.read_names(document["names"]), reader.where, "classes")
    # The stock obj.data names a validation list that labelling tools never write.
    return reader.read({key: value for key, value in document.items() if value}, optional=("val", "test"))


LAYOUT = replace(
    yolo.LAYOUT,
    read=_read,
    source_endings=(".data",),
    source_words="a Darknet .data file",
    describes=lambda tree, path: bool(re.search(rb"\b(names|train)\s*=", tree.head(path, 4096))),
)
