"""JSON, decoded into the fields that a reader asks for. All others are skipped, and cost no memory."""

import codecs
import re
from typing import TypeVar

import msgspec

from rayolo.ingest.dataset import BadLabelsError

_Document = TypeVar("_Document")


def decode_json(data: bytes, fields: type[_Document], what: str) -> _Document:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise BadLabelsError(None, "it is UTF-16 text; save it as UTF-8")
    start = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
    try:
        return msgspec.json.decode(memoryview(data)[start:], type=fields, strict=False)
    except msgspec.ValidationError as error:
        raise BadLabelsError(None, f"not {what}: {error}") from None
    except UnicodeDecodeError:
        raise BadLabelsError(None, "not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise BadLabelsError(None, f"nested too deeply to be {what}") from None
    except msgspec.DecodeError as error:
        position = re.search(r"\(byte (\d+)\)", str(error))
        raise BadLabelsError(
            data.count(b"\n", 0, int(position[1]) if position else len(data)) + 1, str(error)
        ) from None
