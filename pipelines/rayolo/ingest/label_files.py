"""Reads the label files that are new or changed, and gives all of them as columns."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayolo.datasets.problems import Kind, Problem
from rayolo.datasets.split import offsets_of
from rayolo.ingest import limits
from rayolo.ingest.catalog import Catalog
from rayolo.ingest.dataset import BadLabelsError, LabelFiles, Labels, Parser
from rayolo.ingest.tree import File, Tree
from rayolo.ingest.unread import Unread
from rayolo.ingest.workers import Workers, in_batches, read_files
from rayolo.runtime.storage.location import Location
from rayolo.runtime.storage.text import LFS_FAULT, LFS_POINTER
from yolo_core.classes import class_positions
from yolo_core.errors import InputError

_BATCH_FILES, _BATCH_BYTES = 2048, 16 << 20
_SCHEMA = pa.schema(
    {
        "names": pa.list_(pa.string()),
        "corners": pa.list_(pa.float64()),
        "lines": pa.list_(pa.int32()),
        "ignored": pa.list_(pa.bool_()),
        "width": pa.float64(),
        "height": pa.float64(),
        "notes": pa.string(),  # JSON rows of kind, line and message; null for most files
    }
)


def read_label_files(
    tree: Tree, source: LabelFiles, root: Location, workers: Workers, problems: list[Problem]
) -> Labels:
    paths = [file for file in source.files if file]
    images = np.flatnonzero([file is not None for file in source.files])

    def rows_for(parse: Parser, wanted: Sequence[str]) -> pa.Table:
        catalog = Catalog(root, tree, parse.__name__, _SCHEMA)

        def learn(files: list[File], _known: pa.Table) -> list[pa.Table]:
            work = partial(_parse_batch, parse, source.max_bytes, catalog, str(tree.root))
            return workers.run("Reading labels", work, in_batches(files, _BATCH_FILES, _BATCH_BYTES))

        return catalog.rows_for(tree, wanted, learn)

    table = rows_for(source.parse, paths)
    findings = _findings(table, paths)
    if again := source.reconsider(findings):
        tables, read = [table, *(rows_for(*each) for each in again.items())], chain(paths, *again.values())
        latest = {path: row for row, path in enumerate(read)}
        table = pa.concat_tables(tables).take([latest[path] for path in paths]).combine_chunks()
        findings = _findings(table, paths)
    problems += findings
    unreadable = {finding.file for finding in findings if finding.kind == Kind.UNREADABLE_LABELS}
    readable = np.array([file not in unreadable for file in source.files], np.bool_)
    counts, declared = np.zeros(len(readable), np.int64), np.zeros((len(readable), 2))
    counts[images] = pc.list_value_length(table["lines"]).to_numpy()
    declared[images] = np.stack([table["width"].to_numpy(), table["height"].to_numpy()], axis=1)
    written = pc.list_flatten(table["names"]).combine_chunks().dictionary_encode()
    labels = Labels(
        class_names=written.dictionary.to_pylist(),
        files=source.files,
        readable=readable,
        declared=declared if source.in_pixels else None,
        offsets=offsets_of(counts),
        corners=pc.list_flatten(table["corners"]).to_numpy().reshape(-1, 4),
        classes=written.indices.to_numpy(),
        ignored=pc.list_flatten(table["ignored"]).to_numpy(),
        lines=pc.list_flatten(table["lines"]).to_numpy(),
        declares_size=source.declares_size,
    )
    if source.in_pixels:
        names, ordered = labels.class_names, sorted(labels.class_names)
    else:
        names, ordered = _name_ids(tree, source, labels, problems)
    return replace(labels, class_names=ordered, classes=class_positions(names, ordered)[labels.classes])


def _findings(table: pa.Table, paths: Sequence[str]) -> list[Problem]:
    noted = np.flatnonzero(table["notes"].is_valid().to_numpy())
    rows = zip(noted.tolist(), table["notes"].take(noted).to_pylist(), strict=True)
    return [Problem(kind, paths[row], line, text) for row, notes in rows for kind, line, text in json.loads(notes)]


def _parse_batch(parse: Parser, limit: int, catalog: Catalog, source: str, files: Sequence[File]) -> pa.Table:
    rows = []
    for file, data in zip(files, read_files(files, limit), strict=True):
        try:
            if data is None:
                raise BadLabelsError(None, f"the file is larger than {limit:,} bytes")
            if isinstance(file.content, Unread):
                raise BadLabelsError(None, file.content.reason)
            if data.startswith(LFS_POINTER):
                raise BadLabelsError(None, LFS_FAULT)
            boxes, notes, declared = parse(data)
        except BadLabelsError as error:
            if error.fatal:
                raise InputError(f"{source}/{file.path}, line {error.line}: {error}") from None
            # With a box missing, its object would be taught as background.
            boxes, declared = [], (0, 0)
            notes = [(Kind.UNREADABLE_LABELS, error.line, f"{error}; the image is left out")]
        names, corners, lines, ignored = zip(*boxes, strict=True) if boxes else ((), (), (), ())
        flat = [value for box in corners for value in box]
        rows.append((names, flat, lines, ignored, *declared, json.dumps(notes) if notes else None))
    return catalog.record(files, rows)


def _name_ids(tree: Tree, source: LabelFiles, labels: Labels, problems: list[Problem]) -> tuple[list[str], list[str]]:
    """The name of each YOLO id in use, and all names. An id with none means that the others may be misread too."""
    ids, names = [int(text) for text in labels.class_names], source.names_by_id
    if names is None:
        names = {number: str(number) for number in range(min(max(ids, default=0) + 1, limits.MAX_CLASSES))}
        problems.append(Problem(Kind.UNNAMED_CLASSES, ".", None, "no data YAML or classes.txt; ids serve as names"))
    if unknown := [position for position, number in enumerate(ids) if number not in names]:
        box = int(np.argmax(labels.classes == unknown[0]))
        file = labels.files[np.searchsorted(labels.offsets, box, side="right") - 1] or ""
        where = f"{tree.show(file)}, line {labels.lines[box]}: class {ids[unknown[0]]}"
        if source.names_by_id is None:
            raise InputError(f"{where}, but ids run from 0 to at most {limits.MAX_CLASSES - 1:,}.")
        advice = "Are the ids counted from 1?" if ids[unknown[0]] == len(names) else "Correct the id or the names."
        raise InputError(
            f"{where}, but {source.names_file} names {len(names)} classes ({min(names)}-{max(names)}). {advice}"
        )
    if source.names_by_id and 0 in names and ids and 0 not in ids:
        message = f"no box has class 0 ({names[0]}); if the ids are counted from 1, every name is off by one"
        problems.append(Problem(Kind.DOUBTFUL_CLASSES, source.names_file, None, message))
    distinct = list(dict.fromkeys(names.values()))
    if len(distinct) < len(names):
        problems.append(Problem(Kind.DOUBTFUL_CLASSES, source.names_file, None, "ids with the same name are one class"))
    return [names[number] for number in ids], distinct
