"""The JSON files that rayolo writes, each stamped with its kind and format version."""

import json
from collections.abc import Mapping
from typing import Any

from pipelines.storage.location import Location
from yolo_core.errors import InputError


def encode_document(kind: str, version: int, content: Mapping[str, Any]) -> bytes:
    return json.dumps({"format": kind, "format_version": version, **content}, indent=1).encode()


def decode_document(data: bytes, name: str, kind: str, version: int) -> dict[str, Any]:
    """The content without its stamp. Another kind, or a version above `version`, is refused."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is damaged: it is not JSON ({error}).") from error
    if not isinstance(document, dict) or document.pop("format", None) != kind:
        raise InputError(f"{name} is not a rayolo {kind} file.")
    found = document.pop("format_version", None)
    if not isinstance(found, int) or found > version:
        raise InputError(
            f"{name} has {kind} format version {found}, but this rayolo reads up to version {version}. Upgrade rayolo."
        )
    return document


def write_document(location: Location, kind: str, version: int, content: Mapping[str, Any]) -> None:
    location.write(encode_document(kind, version, content))


def read_document(location: Location, kind: str, version: int) -> dict[str, Any]:
    return decode_document(location.read(), str(location), kind, version)
