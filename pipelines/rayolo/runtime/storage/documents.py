"""The JSON files that rayolo writes, each stamped with its kind and format version."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import msgspec

from rayolo.runtime.storage.location import Location
from yolo_core.errors import InputError

Content = TypeVar("Content")


class DamagedDocument(InputError):
    """The file is not as rayolo wrote it. One of a newer format is not damaged."""


class Format(NamedTuple):
    """A kind of document, and the version of it that this rayolo writes."""

    kind: str
    version: int

    def encode(self, content: Mapping[str, Any]) -> bytes:
        return json.dumps({"format": self.kind, "format_version": self.version, **content}, indent=1).encode()

    def decode(self, data: bytes, name: object, into: type[Content]) -> Content:
        """The content without its stamp, checked against a type. Another kind, or a later version, is refused."""
        try:
            document = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise DamagedDocument(f"{name} is damaged: it is not JSON ({error}).") from error
        if not isinstance(document, dict) or document.pop("format", None) != self.kind:
            raise DamagedDocument(f"{name} is not a rayolo {self.kind} file.")
        found = document.pop("format_version", None)
        if not isinstance(found, int):
            raise DamagedDocument(f"{name} is damaged: it has no format version.")
        if found > self.version:
            raise InputError(
                f"{name} has {self.kind} format version {found}, but this rayolo reads up to version {self.version}. "
                "Upgrade rayolo."
            )
        with taking_apart(name):
            return msgspec.convert(document, into)

    def read(self, location: Location, into: type[Content]) -> Content:
        return self.decode(location.read(), location, into)

    def write(self, location: Location, content: Mapping[str, Any]) -> None:
        location.write(self.encode(content))


@contextmanager
def taking_apart(name: object) -> Iterator[None]:
    """Around code that reads a document's fields: one that is missing or of another type means damage."""
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DamagedDocument(f"{name} is damaged: a field is missing or wrong ({error}).") from error
