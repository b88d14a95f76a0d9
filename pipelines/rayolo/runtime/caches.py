"""Places for the caches that libraries keep under HOME, when that cannot be written to."""

import functools
import os
import tempfile
from contextlib import suppress

# Triton raises an error there. matplotlib warns, and lists every font again in each process.
_VARIABLES = ("TRITON_CACHE_DIR", "MPLCONFIGDIR")


def can_write(path: str) -> bool:
    """Whether files can be made in the folder `path`, which need not exist yet."""
    path = os.path.abspath(path)
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return os.path.isdir(path) and os.access(path, os.W_OK)


def cache_variables() -> dict[str, str]:
    """Nothing for a usual HOME. Otherwise, folders that the user's next process finds again."""
    if all(can_write(os.path.expanduser(folder)) for folder in ("~/.cache", "~/.config", "~/.triton")):
        return {}
    with suppress(OSError):  # With no temporary folder either, whatever needs one will say so.
        folder = _private_folder()
        return {name: os.path.join(folder, name.lower()) for name in _VARIABLES}
    return {}


@functools.cache
def _private_folder() -> str:
    """These caches hold code, so a folder that another user could have filled is never used."""
    folder = os.path.join(tempfile.gettempdir(), f"rayolo-cache-{os.getuid()}")
    with suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    status = os.lstat(folder)
    return folder if status.st_uid == os.getuid() and not status.st_mode & 0o077 else tempfile.mkdtemp("-rayolo-cache")
