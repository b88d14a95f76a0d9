"""Tables of boxes in CSV: TensorFlow's, RetinaNet's, Roboflow's, Open Images' and VoTT's."""

import re
from collections import defaultdict
from collections.abc import Sequence

from rayolo.config.class_map import tidy_name
from rayolo.config.data import DataSettings
from rayolo.ingest import limits
from rayolo.ingest.dataset import Dataset, Layout
from rayolo.ingest.readers.annotation_file import faults_of
from rayolo.ingest.readers.csv_columns import find_columns
from rayolo.ingest.readers.csv_file import csv_rows, parse_table
from rayolo.ingest.readers.joining import join_files
from rayolo.ingest.readers.sniffing import annotation_files
from rayolo.ingest.tree import Tree, with_suffix

_SUFFIXES = (".csv", ".tsv")
_DESCRIPTIONS = re.compile(r"(class.descriptions[^/]*|(^|/)classes)\.csv$", re.IGNORECASE)


def _holds_labels(head: bytes) -> bool:
    """A table with scores is a model's output, and is read only if it is named as the source."""
    columns = find_columns(head)
    return columns is not None and (columns.is_open_images or "score" not in columns.positions)


def _read(tree: Tree, files: list[str], settings: DataSettings) -> Dataset:
    paths = tree.under("")
    class_names, parsed = _described_classes(tree, paths), {}
    for file in files:
        with faults_of(tree.show(file)):
            parsed[file] = parse_table(tree.read(file, limits.MAX_ANNOTATION_FILE_BYTES), class_names)
    # Roboflow exports only finished images, beside their table, and writes no row for one that shows nothing.
    return join_files(
        tree, parsed, settings, whole_folders=[file for file in files if f"/{file}".endswith("/_annotations.csv")]
    )


def _described_classes(tree: Tree, paths: Sequence[str]) -> dict[str, str]:
    """Open Images' codes and their names. Names that two codes share keep the code, so that they stay two classes."""
    codes = defaultdict(set)
    for path in filter(_DESCRIPTIONS.search, with_suffix(paths, ".csv")):
        if b"/m/" in tree.head(path, 4096) or "descriptions" in path.lower():
            with faults_of(tree.show(path)):
                for _, cells in csv_rows(tree.read(path, limits.MAX_LIST_BYTES)):
                    if len(cells) > 1 and cells[1]:
                        codes[cells[1]].add(tidy_name(cells[0]))
    return {code: name if len(same) == 1 else f"{name} ({code})" for name, same in codes.items() for code in same}


LAYOUT = Layout(
    find_labels=lambda tree, paths: annotation_files(tree, with_suffix(paths, *_SUFFIXES), _holds_labels),
    label_words="a .csv table of boxes",
    read=_read,
    source_endings=_SUFFIXES,
    source_words="a .csv table of boxes",
)
