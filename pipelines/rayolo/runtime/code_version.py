"""Which code made a run."""

import hashlib
from pathlib import Path

import rayolo
import yolo_core


def source_files() -> dict[str, bytes]:
    """The installed code, by each file's path in a wheel."""
    folders = [Path(str(package.__file__)).parent for package in (yolo_core, rayolo)]
    return {
        file.relative_to(folder.parent).as_posix(): file.read_bytes()
        for folder in folders
        for file in sorted(folder.rglob("*.py"))
    }


def code_version() -> str:
    """The release and a hash of the source, which is the same in a checkout, a wheel and a submitted job."""
    return f"{rayolo.__version__}+{hashlib.sha256(b''.join(source_files().values())).hexdigest()[:12]}"
