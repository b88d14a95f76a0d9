"""Label Studio's tasks: one or more JSON files."""

import re

from rayolo.config.data import DataSettings
from rayolo.ingest import limits
from rayolo.ingest.dataset import Dataset, Layout
from rayolo.ingest.readers.annotation_file import faults_of
from rayolo.ingest.readers.joining import join_files
from rayolo.ingest.readers.label_studio_file import parse_label_studio
from rayolo.ingest.readers.matching import name_of
from rayolo.ingest.readers.sniffing import annotation_files, label_files
from rayolo.ingest.tree import Tree, images_among, with_suffix
from yolo_core.errors import InputError

_KEYS = re.compile(
    rb'"(?:from_name|was_cancelled|lead_time|cancelled_annotations|(?:rectangle|polygon|ellipse|brush)labels)"\s*:'
    rb'|"(?:annotations|completions)"\s*:\s*\[\s*\{[^{\[]{0,999}"result"'
)


def _find(tree: Tree, paths: list[str]) -> list[str]:
    """Exports of many tasks, and single tasks that are named like their images."""
    files = with_suffix(paths, ".json")
    names = set(map(name_of, images_among(paths))) if files else set()
    singles = label_files(tree, [file for file in files if name_of(file) in names], _KEYS.search)
    return sorted({*annotation_files(tree, files, _KEYS.search), *singles})


def _read(tree: Tree, files: list[str], settings: DataSettings) -> Dataset:
    parsed = {}
    for file in files:
        with faults_of(tree.show(file)):
            parsed[file] = parse_label_studio(tree.read(file, limits.MAX_ANNOTATION_FILE_BYTES))
    # The tasks that were imported, or a model's predictions, may lie beside the export.
    if not any(part.file_names for part in parsed.values()):
        raise InputError(
            f"{tree.show(files[0])}: no task has an annotation. Predictions, drafts and skipped tasks are not labels."
        )
    return join_files(tree, parsed, settings)


LAYOUT = Layout(
    find_labels=_find,
    label_words="Label Studio's .json",
    read=_read,
    source_endings=(".json",),
    source_words="Label Studio's .json",
)
