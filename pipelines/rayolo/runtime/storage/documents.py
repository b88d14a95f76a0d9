"""The JSON files that rayolo writes, each stamped with its kind and format version."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec

from rayolo.runtime.storage.location import Location
from yolo_core.errors import InputError


class DamagedDocument(InputError):
    """The file is not as rayolo wrote it. One of a newer format is not damaged."""


def encode_document(kind: str, version: int, content: Mapping[str, Any]) -> bytes:
    return json.dumps({"format": kind, "format_version": version, **content}, indent=1).encode()


def decode_document(data: bytes, name: str, kind: str, version: int) -> dict[str, Any]:
    """The content without its stamp. Another kind, or a version above `version`, is refused."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DamagedDocument(f"{name} is damaged: it is not JSON ({error}).") from error
    if not isinstance(document, dict) or document.pop("format", None) != kind:
        raise DamagedDocument(f"{name} is not a rayolo {kind} file.")
    found = document.pop("format_version", None)
    if not isinstance(found, int):
        raise DamagedDocument(f"{name} is damaged: it has no format version.")
    if found > version:
        raise InputError(
            f"{name} has {kind} format version {found}, but this rayolo reads up to version {version}. Upgrade rayolo."
        )
    return document


@contextmanager
def taking_apart(location: Location) -> Iterator[None]:
    """Around code that reads a document's fields: one that is missing or of another type means damage."""
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError, msgspec.ValidationError) as error:
        raise DamagedDocument(f"{location} is damaged: a field is missing or wrong ({error}).") from error


def write_document(location: Location, kind: str, version: int, content: Mapping[str, Any]) -> None:
    location.write(encode_document(kind, version, content))


def read_document(location: Location, kind: str, version: int) -> dict[str, Any]:
    return decode_document(location.read(), str(location), kind, version)
