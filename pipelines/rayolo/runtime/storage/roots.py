"""From what users type to a Location."""

import os
import tempfile
from pathlib import Path

from rayolo.runtime.storage.local import DEFAULT_HOME, LocalLocation
from rayolo.runtime.storage.location import Location
from yolo_core.errors import InputError


def locate(where: str | Path | Location) -> Location:
    """A local path, which may be relative or start with `~`, or an `s3://` URL."""
    if isinstance(where, Location):
        return where
    text = str(where)
    if not text.strip():
        raise InputError("An empty path was given. Name a folder, a file or an s3:// URL.")
    scheme, separator, rest = text.partition("://")
    if not separator:
        return LocalLocation(os.path.abspath(os.path.expanduser(text)))
    bucket, _, key = rest.partition("/")
    if "@" in bucket:
        raise InputError("A URL cannot carry credentials. Put them in the AWS_* variables.")
    if scheme.lower() != "s3" or not bucket:
        raise InputError(f"{scheme}://{bucket}: only local paths and s3://bucket/prefix are read.")
    from rayolo.runtime.storage.s3 import S3Location  # boto3 is slow to import.

    return S3Location(bucket, key.strip("/"))


def home() -> Location:
    """The root of everything rayolo stores."""
    return locate(os.environ.get("RAYOLO_HOME") or DEFAULT_HOME)


def writable_home() -> Location:
    """`home()`, made if need be. Raises InputError if it is a folder that cannot be written to."""
    root = home()
    if root.is_local:
        try:
            os.makedirs(str(root), exist_ok=True)
            tempfile.TemporaryFile(dir=str(root)).close()
        except OSError as error:
            raise InputError(
                f"Cannot write in {root}: {error.strerror}. Set RAYOLO_HOME to a folder that you can write to."
            ) from error
    return root
