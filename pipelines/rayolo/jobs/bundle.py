"""The zip file that becomes a job's working folder on every node: rayolo's code, the job and its weights."""

import io
import zipfile
from collections.abc import Mapping
from contextlib import suppress

from rayolo.runtime.code_version import source_files

JOB_FILE = "job.yaml"
WEIGHTS_FOLDER = "weights"
MAX_WEIGHTS_BYTES = 90 * 2**20  # Ray's job server takes no request above 100 MiB.


def bundle(files: Mapping[str, bytes]) -> bytes:
    """The installed packages, and `files` beside them. Only code travels: the nodes have the libraries."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, data in sorted({**files, **source_files()}.items()):
            # Stamped with no date, the same files make the same zip, which Ray then uploads only once.
            zipped.writestr(zipfile.ZipInfo(name), data)
    return archive.getvalue()


def runnable(stored: bytes) -> bytes:
    """A stored bundle, with today's code if its own is from before the service was `rayolo`. That code needed Numba."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(stored)) as zipped:  # Ray reports a damaged one.
        if "rayolo/jobs/driver.py" not in zipped.namelist():
            return bundle({name: zipped.read(name) for name in zipped.namelist() if not name.endswith(".py")})
    return stored
