"""One table of boxes, a row for each."""

import csv
import io
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice

from rayolo.config.class_map import tidy_name
from rayolo.datasets.problems import Kind
from rayolo.ingest.dataset import BadLabelsError
from rayolo.ingest.readers.annotation_file import AnnotationFile, Collector, finite, number_or_zero
from rayolo.ingest.readers.csv_columns import Columns, find_columns
from rayolo.ingest.readers.sniffing import HEAD_BYTES
from rayolo.ingest.tree import images_among

_ONLY_CLASS = "object"
_LARGEST_FRACTION = 1.5  # A box may reach outside its image.


def parse_table(data: bytes, class_names: Mapping[str, str]) -> AnnotationFile:
    """`class_names` gives Open Images' codes their names."""
    if (columns := find_columns(data[:HEAD_BYTES].replace(b"\0", b""))) is None:
        raise BadLabelsError(
            None, "not a table of boxes, which has a header such as filename,class,xmin,ymin,xmax,ymax"
        )
    collector, positions = Collector(), columns.positions
    if "class" not in positions:
        if others := [
            name for position, name in enumerate(columns.header) if name and position not in positions.values()
        ]:
            raise BadLabelsError(columns.skipped, f"no column is named `class`; if it is {others[0]!r:.40}, rename it")
        collector.note(Kind.UNNAMED_CLASSES, None, None, f"no column of classes; every box is an {_ONLY_CLASS!r}")
    extent = ("x2", "y2") if {"x2", "y2"} <= positions.keys() else ("box width", "box height")
    sides, width = ("x1", "y1", *extent), max(len(columns.header), max(positions.values()) + 1)
    titles = {side: columns.header[positions[side]] if columns.header else side for side in sides}
    for line, cells in _rows(data, columns):
        row = {role: cells[position] if position < len(cells) else "" for role, position in positions.items()}
        if (len(cells) == 1 and not images_among(cells)) or cells[0].lower() == "total" == row["image"].lower():
            collector.note(Kind.NOT_A_BOX, None, line, f"the row {cells[0]!r:.40} is no box; not used")
            continue
        if not row["image"]:
            collector.note(Kind.ORPHAN_LABELS, None, line, "the row names no image; not used")
            continue
        if columns.delimiter == ";":  # Spreadsheets write semicolons where the comma is the decimal sign.
            row |= {role: row[role].replace(",", ".") for role in (*sides, "width", "height") if role in row}
        image = collector.image(row["image"], row.get("subset", ""), _size(row))
        if any(cells[width:]):
            collector.fault(image, line, f"the row has more than {width} cells; is a comma in it not quoted?")
        elif row.get("class") or any(row[side] for side in sides):  # An empty row marks a background image.
            try:
                x1, y1, x2, y2 = (finite(row[side], titles[side]) for side in sides)
            except ValueError as error:
                collector.fault(image, line, str(error))
                continue
            name, ignored = row.get("class", _ONLY_CLASS), row.get("ignored", "").lower() in ("1", "1.0", "true")
            corners = (x1, y1, x2, y2) if extent[0] == "x2" else (x1, y1, x1 + x2, y1 + y2)
            collector.box(image, class_names.get(tidy_name(name), name), corners, line, ignored)
    table = collector.finish()
    if any(name.startswith(("/m/", "/g/")) for name in table.class_names):
        collector.note(Kind.UNNAMED_CLASSES, None, None, "not all classes are in a class-descriptions.csv; codes serve")
    in_pixels = bool((table.corners > _LARGEST_FRACTION).any())
    return replace(table, in_pixels=in_pixels, declares_size="width" in positions)


def _size(row: Mapping[str, str]) -> tuple[float, float]:
    return number_or_zero(row.get("width")), number_or_zero(row.get("height"))


def _rows(data: bytes, columns: Columns) -> Iterator[tuple[int, list[str]]]:
    """Without blank rows, and without the headers of tables that were joined."""
    for line, cells in csv_rows(data, columns.delimiter, columns.skipped):
        if any(cells) and cells != columns.header:
            yield line, cells


def csv_rows(data: bytes, delimiter: str = ",", skipped: int = 0) -> Iterator[tuple[int, list[str]]]:
    """Each row after the first `skipped` lines, with the number of its last line."""
    lines = islice(io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", newline=""), skipped, None)
    # Strict, since a quotation mark that is never closed would swallow the rows after it.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield skipped + reader.line_num, [cell.strip() for cell in cells]
    except UnicodeDecodeError:
        raise BadLabelsError(None, "not UTF-8 text; save it as UTF-8") from None
    except csv.Error as error:
        raise BadLabelsError(skipped + reader.line_num, f"not valid CSV ({error}); check its quotation marks") from None
