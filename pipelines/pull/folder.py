"""Writing a pulled model so that nobody finds half of one, and nobody's own files are lost."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipelines.references import PULLED_KIND, PULLED_MANIFEST, PULLED_VERSION
from pipelines.storage.documents import encode_document, read_document
from pipelines.storage.location import Location
from pipelines.storage.roots import locate
from yolo_core.errors import InputError

_LITTER = (".DS_Store", "Thumbs.db", ".pyc")


def check_replaceable(folder: Location) -> set[str]:
    """The files in `folder`, which must be absent, empty, or an earlier pull and nothing else."""
    if folder.entry() is not None:
        raise InputError(f"{folder} is a file. Give a new or empty folder for the model.")
    earlier: set[str] = set()
    if (folder / PULLED_MANIFEST).exists():
        earlier = {PULLED_MANIFEST, *read_document(folder / PULLED_MANIFEST, PULLED_KIND, PULLED_VERSION)["files"]}
    present = set()
    for entry in folder.list():
        if entry.path not in earlier and not entry.path.endswith(_LITTER):
            raise InputError(f"{folder} holds {entry.path}, which no pull wrote. Give a new or empty folder.")
        present.add(entry.path)
    return present & earlier


def write_folder(folder: Location, files: Mapping[str, bytes], description: Mapping[str, Any]) -> dict[str, str]:
    """Replace `folder` with `files` and a manifest. Returns each file's SHA-256."""
    earlier = check_replaceable(folder)
    checksums = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    manifest = encode_document(PULLED_KIND, PULLED_VERSION, {**description, "files": checksums})
    if folder.is_local and _can_be_renamed(path := Path(str(folder)).resolve()):
        _swap_in(path, {**files, PULLED_MANIFEST: manifest})
        return checksums
    # Without a rename, the manifest goes first: until every file matches it the folder is refused
    # by readers, and is still known as a pull's, so that pulling again repairs it.
    for name in earlier - {PULLED_MANIFEST, *files}:
        (folder / name).delete()
    for name, data in {PULLED_MANIFEST: manifest, **files}.items():
        (folder / name).write(data)
    return checksums


def _can_be_renamed(path: Path) -> bool:
    return not path.exists() or not (path.is_mount() or path == Path.cwd() or not os.access(path.parent, os.W_OK))


def _swap_in(path: Path, files: Mapping[str, bytes]) -> None:
    new, old = (path.with_name(f".{role}-{uuid.uuid4().hex}") for role in ("new", "old"))
    try:
        for name, data in files.items():
            (locate(new) / name).write(data)
        if path.exists():
            shutil.copymode(path, new)
            path.rename(old)
        new.rename(path)
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        shutil.rmtree(new, ignore_errors=True)
        shutil.rmtree(old, ignore_errors=True)
