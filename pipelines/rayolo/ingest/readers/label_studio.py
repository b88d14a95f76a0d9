"""Label Studio's tasks: one or more JSON files."""

import re

from rayolo.config.data import DataSettings
from rayolo.ingest import limits
from rayolo.ingest.dataset import Dataset, Layout
from rayolo.ingest.readers.annotation_file import faults_of
from rayolo.ingest.readers.joining import join_files
from rayolo.ingest.readers.label_studio_file import parse_label_studio
from rayolo.ingest.readers.sniffing import annotation_files
from rayolo.ingest.tree import Tree, with_suffix
from yolo_core.errors import InputError

_KEYS = re.compile(
    rb'"(?:from_name|was_cancelled|lead_time|cancelled_annotations|(?:rectangle|polygon|ellipse|brush)labels)"\s*:'
    rb'|"(?:annotations|completions)"\s*:\s*\[\s*\{[^{\[]{0,999}"result"'
)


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
    find_labels=lambda tree, paths: annotation_files(tree, with_suffix(paths, ".json"), _KEYS.search),
    label_words="Label Studio's .json",
    read=_read,
    source_endings=(".json",),
    source_words="Label Studio's .json",
)
