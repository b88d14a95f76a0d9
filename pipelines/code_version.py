"""Which code made a run."""

import hashlib
from pathlib import Path

VERSION = "0.1.0"


def code_version() -> str:
    """The release and a hash of the source, which is the same in a checkout, a wheel and a submitted job."""
    import yolo_core

    digest = hashlib.sha256()
    for package in (Path(yolo_core.__file__).parent, Path(__file__).parent):
        for file in sorted(package.rglob("*.py")):
            digest.update(file.read_bytes())
    return f"{VERSION}+{digest.hexdigest()[:12]}"
