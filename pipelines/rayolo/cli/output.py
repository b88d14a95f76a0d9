"""What commands print on stdout: text for people, or one JSON document."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from rich.console import RenderableType

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as one JSON document.")]


def emit(as_json: bool, document: Mapping[str, Any] | Sequence[Any], *text: "RenderableType") -> None:
    """Print `document` as JSON, or each piece of `text` (a string or a table)."""
    if as_json:
        print(json.dumps(document, indent=2, default=str, allow_nan=False))
        return
    from rich.console import Console

    # In a file or a pipe each row stays on one line.
    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 10_000)
    for piece in text:
        console.print(piece, soft_wrap=isinstance(piece, str))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> "RenderableType":
    from rich.table import Column, Table
    from rich.text import Text

    result = Table(*(Column(Text(header), overflow="fold") for header in headers), box=None, pad_edge=False)
    result.columns[0].no_wrap = True  # A name or an id, which people copy.
    for row in rows:
        result.add_row(*(Text(_cell(value)) for value in row))
    return result


def class_table(per_class: Mapping[str, Any]) -> "RenderableType":
    rows = [(name, scores["boxes"], scores["ap"], scores["ap50"]) for name, scores in per_class.items()]
    return table(("class", "boxes", "AP", "AP50"), rows)


def _cell(value: object) -> str:
    value = ", ".join(value) or None if isinstance(value, list) else value
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)
