"""Which column of a table of boxes holds what."""

import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

from rayolo.ingest.tree import images_among

_DELIMITERS = ",;\t"
_NUMBER = r"(?:[-+]?[\d.,]+(?:[eE][-+]?\d+)?)?"
_TOP_LINES = 20  # People put a title and blank rows above the header.
# Without case, spaces and signs, and the likeliest first.
_HEADINGS = {
    "image": "filename imagename imagepath imagefile imgname imgpath filepath image img file path imageid frame id",
    "class": "classname labelname categoryname class label category classes labels tag name type classid categoryid",
    "x1": "xmin x1 left xtl minx bboxx",
    "y1": "ymin y1 top ytl miny bboxy",
    "x2": "xmax x2 right xbr maxx",
    "y2": "ymax y2 bottom ybr maxy",
    "box width": "bboxwidth boxwidth bboxw",
    "box height": "bboxheight boxheight bboxh",
    "width": "imagewidth imgwidth width w",
    "height": "imageheight imgheight height h",
    "ignored": "isgroupof iscrowd difficult",
    "subset": "split subset set",
    "score": "score confidence conf",
}
# Tables with no header: RetinaNet's, TensorFlow's, and makesense.ai's.
_BARE_TABLES = (
    ("image", "x1", "y1", "x2", "y2", "class"),
    ("image", "width", "height", "class", "x1", "y1", "x2", "y2"),
    ("class", "x1", "y1", "box width", "box height", "image", "width", "height"),
)


class Columns(NamedTuple):
    delimiter: str
    positions: dict[str, int]
    """By the keys of `_HEADINGS`."""
    header: list[str]
    """Empty if there is none."""
    skipped: int
    """The lines before the first row."""

    @property
    def is_open_images(self) -> bool:
        return {"imageid", "labelname"} <= set(map(_plain, self.header))


def find_columns(head: bytes) -> Columns | None:
    """From the start of a file. None if it is no table of boxes."""
    lines = [line.decode("utf-8-sig", errors="ignore") for line in head.splitlines()[:_TOP_LINES]]
    for delimiter in _DELIMITERS:
        rows = [_cells(line, delimiter) for line in lines]
        for number, cells in enumerate(rows):
            if positions := _by_heading(cells):
                return Columns(delimiter, positions, cells, number + 1)
        # Any wide row above would be a header that says something else.
        first = next(
            (number for number, cells in enumerate(rows) if sum(map(bool, cells)) > 3 or images_among(cells)), None
        )
        if first is not None and (positions := _by_content(rows[first:])):
            return Columns(delimiter, positions, [], first)
    return None


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _plain(heading: str) -> str:
    return re.sub("[^a-z0-9]", "", heading.lower())


def _by_heading(cells: Sequence[str]) -> dict[str, int] | None:
    plain, positions = [_plain(cell) for cell in cells], {}
    for role, headings in _HEADINGS.items():
        if heading := next((heading for heading in headings.split() if heading in plain), None):
            positions[role] = plain.index(heading)
    if "image" not in positions and "name" in plain:
        positions["image"] = plain.index("name")
        if positions.get("class") == positions["image"]:
            del positions["class"]
    if not positions.keys() & {"x2", "box width"} and {"width", "height"} <= positions.keys():
        positions["box width"], positions["box height"] = positions.pop("width"), positions.pop("height")
    has_extent = {"x2", "y2"} <= positions.keys() or {"box width", "box height"} <= positions.keys()
    # Four corners are an outline, and its first two are no box.
    return positions if has_extent and {"image", "x1", "y1"} <= positions.keys() and "x3" not in plain else None


def _by_content(rows: Sequence[list[str]]) -> dict[str, int] | None:
    for roles in _BARE_TABLES:
        fitting = [dict(zip(roles, r, strict=False)) for r in rows if len(r) >= len(roles) and not any(r[len(roles) :])]
        sound = [
            row
            for row in fitting
            if images_among([row["image"]])
            and all(re.fullmatch(_NUMBER, cell) for role, cell in row.items() if role not in ("image", "class"))
        ]
        if images_among(rows[0]) and 2 * len(sound) > len(fitting):
            classes, corners = ({row[role] for row in sound} - {""} for role in ("class", "x1"))
            # A column of numbers holds classes only if they are whole, and vary no more than a corner does.
            are_ids = all(map(str.isdigit, classes)) and len(classes) <= len(corners)
            if are_ids or not all(re.fullmatch(_NUMBER, name) for name in classes):
                return {role: position for position, role in enumerate(roles)}
    return None
