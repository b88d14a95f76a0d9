"""The zip file that becomes a job's working folder on every node: rayolo's code, the job and its weights."""

import io
import zipfile
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

PACKAGES = ("rayolo", "yolo_core")
JOB_FILE = "job.yaml"
WEIGHTS_FOLDER = "weights"
MAX_WEIGHTS_BYTES = 90 * 2**20  # Ray's job server takes no request above 100 MiB.


def bundle(files: Mapping[str, bytes]) -> bytes:
    """The installed packages, and `files` beside them. Only code travels: the nodes have the libraries."""
    contents = dict(files)
    for package in PACKAGES:
        spec = find_spec(package)
        assert spec is not None and spec.origin is not None, f"{package} is part of rayolo"
        folder = Path(spec.origin).parent
        contents |= {path.relative_to(folder.parent).as_posix(): path.read_bytes() for path in folder.rglob("*.py")}
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, data in sorted(contents.items()):
            # Stamped with no date, the same files make the same zip, which Ray then uploads only once.
            zipped.writestr(zipfile.ZipInfo(name), data)
    return archive.getvalue()
