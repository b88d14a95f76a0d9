"""XML, parsed within limits."""

from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from rayolo.ingest import limits
from rayolo.ingest.dataset import BadLabelsError


def parse_xml(data: bytes, box_tag: str) -> tuple[Element, list[int]]:
    """The tree, and the line of each `box_tag`, which ElementTree's own parser does not give."""
    parser, builder = expat.ParserCreate(), TreeBuilder()
    lines: list[int] = []
    open_tags: list[str] = []

    def start(tag: str, _attributes: dict[str, str]) -> None:
        open_tags.append(tag.rpartition(":")[2].lower())
        builder.start(open_tags[-1], {})
        if open_tags[-1] == box_tag:
            lines.append(parser.CurrentLineNumber)
        if len(open_tags) > limits.MAX_XML_DEPTH:
            raise BadLabelsError(parser.CurrentLineNumber, f"nested more than {limits.MAX_XML_DEPTH} levels deep")
        if len(lines) > limits.MAX_BOXES_PER_IMAGE:
            raise BadLabelsError(lines[-1], f"more than {limits.MAX_BOXES_PER_IMAGE:,} boxes in one image")

    def refuse_entity(*_declaration: object) -> None:
        raise BadLabelsError(parser.CurrentLineNumber, "it declares an XML entity, which could expand without limit")

    parser.buffer_text = True
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _tag: builder.end(open_tags.pop())
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = refuse_entity
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        raise BadLabelsError(error.lineno, f"not valid UTF-8 XML: {expat.ErrorString(error.code)}") from None
    except (ValueError, LookupError) as error:
        raise BadLabelsError(1, f"its encoding cannot be read ({error}); save it as UTF-8") from None
    return builder.close(), lines
