"""Writing a pulled model so that nobody finds half of one, and nobody's own files are lost."""

import ctypes
import hashlib
import os
import shutil
import sys
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rayolo.registry.references import PULLED_FORMAT, PULLED_MANIFEST
from rayolo.runtime.storage.location import Location
from rayolo.runtime.storage.roots import locate
from yolo_core.errors import InputError

_LITTER = (".DS_Store", "Thumbs.db", ".pyc")
_UNFINISHED = ".unfinished-pull.json"
_STAGING = ".rayolo-pull-"
_LONGEST_PULL_SECONDS = 3600


def check_replaceable(folder: Location) -> set[str]:
    """The files in `folder`, which must be absent, empty, or an earlier pull and nothing else."""
    if folder.entry() is not None:
        raise InputError(f"{folder} is a file. Give a new or empty folder for the model.")
    earlier: set[str] = set()
    for name in (PULLED_MANIFEST, _UNFINISHED):
        if (folder / name).exists():
            earlier |= {name, *PULLED_FORMAT.read(folder / name, dict)["files"]}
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
    manifest = PULLED_FORMAT.encode({**description, "files": checksums})
    whole = {**files, PULLED_MANIFEST: manifest}
    if not (folder.is_local and _swap_in(Path(str(folder)).resolve(), whole)):
        _replace_file_by_file(folder, whole, earlier)
    return checksums


def _swap_in(path: Path, files: Mapping[str, bytes]) -> bool:
    """Build the folder beside `path`, and put it there in one step. False, with `path` as it was, if that cannot be."""
    if path.exists() and (path.is_mount() or path == Path.cwd() or not os.access(path.parent, os.W_OK)):
        return False
    for abandoned in path.parent.glob(f"{_STAGING}*"):
        with suppress(OSError):
            if abandoned.stat().st_mtime < time.time() - _LONGEST_PULL_SECONDS:
                shutil.rmtree(abandoned)
    staged = path.with_name(_STAGING + uuid.uuid4().hex)
    try:
        for name, data in files.items():
            (locate(staged) / name).write(data)
        if path.exists():
            shutil.copymode(path, staged)
            return _exchange(staged, path)
        staged.rename(path)
        return True
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders at once, which Python has no call for. False where that cannot be done, as on NFS."""
    system, here, swap = ctypes.CDLL(None), -100, 2  # AT_FDCWD; RENAME_EXCHANGE and RENAME_SWAP alike.
    if sys.platform == "darwin":
        return not system.renamex_np(bytes(first), bytes(second), swap)
    return hasattr(system, "renameat2") and not system.renameat2(here, bytes(first), here, bytes(second), swap)


def _replace_file_by_file(folder: Location, files: Mapping[str, bytes], earlier: set[str]) -> None:
    """Each file is replaced in one step, and a weights file or a graph is a whole model by itself.

    The manifest is away meanwhile, since it could vouch for neither state. A note in its place keeps the folder
    known as a pull's, so that pulling again finishes the job.
    """
    PULLED_FORMAT.write(folder / _UNFINISHED, {"files": sorted({*earlier, *files})})
    (folder / PULLED_MANIFEST).delete()
    for name, data in files.items():
        (folder / name).write(data)
    for name in (*(earlier - {*files, _UNFINISHED}), _UNFINISHED):
        (folder / name).delete()
