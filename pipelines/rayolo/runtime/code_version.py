"""Which code made a run."""

import hashlib
from pathlib import Path

import rayolo
import yolo_core


def code_version() -> str:
    """The release and a hash of the source, which is the same in a checkout, a wheel and a submitted job."""
    digest = hashlib.sha256()
    for package in (yolo_core, rayolo):
        for file in sorted(Path(str(package.__file__)).parent.rglob("*.py")):
            digest.update(file.read_bytes())
    return f"{rayolo.__version__}+{digest.hexdigest()[:12]}"
