"""XML, parsed within limits."""

import re
from collections.abc import Callable
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from rayolo.ingest import limits
from rayolo.ingest.dataset import BadLabelsError

# Python writes this spelling, which expat takes for an encoding of single bytes.
_DECLARES_UTF8 = re.compile(rb"""<\?xml[^>]{0,80}encoding=["']utf_?8["']""", re.IGNORECASE)


def parse_xml(data: bytes, box_tag: str) -> tuple[Element, list[int]]:
    """The tree, and the line of each `box_tag`, which ElementTree's own parser does not give."""
    builder = TreeBuilder()
    lines: list[int] = []

    def start(tags: list[str], _attributes: dict[str, str], line: int) -> None:
        builder.start(tags[-1], {})
        if tags[-1] == box_tag:
            lines.append(line)
            if len(lines) > limits.MAX_BOXES_PER_IMAGE:
                raise BadLabelsError(line, f"more than {limits.MAX_BOXES_PER_IMAGE:,} boxes in one image")

    walk_xml(data, start, builder.data, builder.end)
    return builder.close(), lines


def walk_xml(
    data: bytes,
    start: Callable[[list[str], dict[str, str], int], object],
    text: Callable[[str], object],
    end: Callable[[str], object],
) -> None:
    """`start` gets the open tags, in lower case and with the new one last, its attributes, and its line."""
    parser = expat.ParserCreate("utf-8" if _DECLARES_UTF8.match(data) else None)
    open_tags: list[str] = []

    def enter(tag: str, attributes: dict[str, str]) -> None:
        open_tags.append(tag.rpartition(":")[2].lower())
        if len(open_tags) > limits.MAX_XML_DEPTH:
            raise BadLabelsError(parser.CurrentLineNumber, f"nested more than {limits.MAX_XML_DEPTH} levels deep")
        start(open_tags, attributes, parser.CurrentLineNumber)

    def refuse_entity(*_declaration: object) -> None:
        raise BadLabelsError(parser.CurrentLineNumber, "it declares an XML entity, which could expand without limit")

    parser.buffer_text = True
    parser.StartElementHandler = enter
    parser.EndElementHandler = lambda _tag: end(open_tags.pop())
    parser.CharacterDataHandler = text
    parser.EntityDeclHandler = refuse_entity
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        raise BadLabelsError(error.lineno, f"not valid UTF-8 XML: {expat.ErrorString(error.code)}") from None
    except (ValueError, LookupError) as error:
        raise BadLabelsError(1, f"its encoding cannot be read ({error}); save it as UTF-8") from None
