"""A lease on a piece of work: a file that its holder keeps renewing by conditional write."""

import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from pipelines.progress import say
from pipelines.storage.documents import decode_document, encode_document
from pipelines.storage.location import Location
from yolo_core.errors import RunError

RENEW_SECONDS = 5
EXPIRY_SECONDS = 40
_FORMAT = ("lease", 1)


class Busy(RunError):
    """A live process holds the lease."""


@contextmanager
def lease(location: Location) -> Iterator[threading.Event]:
    """Hold the lease, waiting out a holder that has died. The event is set if another process takes it over."""
    process = psutil.Process()
    holder = {"token": uuid.uuid4().hex, "machine": _machine(), "pid": process.pid, "started": process.create_time()}
    released, lost, writing = threading.Event(), threading.Event(), threading.Lock()

    def extend(seconds: float) -> None:
        """Storage that is away cannot grant the lease to anyone else, so the next renewal will do."""
        with writing, suppress(RunError, OSError):
            if seconds and released.is_set():
                return
            current, version = _read(location)
            if current is not None and current["token"] != holder["token"]:
                lost.set()
            else:
                _write(location, holder, seconds, version)

    def renew() -> None:
        while not released.wait(RENEW_SECONDS) and not lost.is_set():
            extend(EXPIRY_SECONDS)

    _acquire(location, holder)
    threading.Thread(target=renew, daemon=True).start()
    try:
        yield lost
    finally:
        released.set()
        extend(0)


def is_held(location: Location) -> bool:
    return _is_live(_read(location)[0])


def _acquire(location: Location, holder: dict[str, Any]) -> None:
    first_seen, waited = None, 0
    while True:
        current, version = _read(location)
        if current is not None and current["token"] == holder["token"]:
            return  # The write arrived, although its answer did not.
        if current is None or not _is_live(current):
            if _write(location, holder, EXPIRY_SECONDS, version):
                return
            continue
        first_seen = first_seen or current
        if current["machine"] == holder["machine"] or current != first_seen:
            raise Busy(f"Process {current['pid']} on {current['machine'][0]} is already at work in {location.parent}.")
        if waited == 2 * RENEW_SECONDS:
            say(f"Waiting up to {EXPIRY_SECONDS} s for the lease of a process on {current['machine'][0]} to expire.")
        time.sleep(1)
        waited += 1


def _is_live(holder: dict[str, Any] | None) -> bool:
    if holder is None or holder["expires"] < time.time():
        return False
    if holder["machine"] != _machine():
        return True
    try:
        process = psutil.Process(holder["pid"])
        return abs(process.create_time() - holder["started"]) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _machine() -> list[Any]:
    """The host name, and when its first process began, which tells apart containers that share a name."""
    return [socket.gethostname(), psutil.Process(psutil.pids()[0]).create_time()]


def _read(location: Location) -> tuple[dict[str, Any] | None, str | None]:
    try:
        data, version = location.read_versioned()
    except FileNotFoundError:
        return None, None
    return decode_document(data, str(location), *_FORMAT), version


def _write(location: Location, holder: dict[str, Any], seconds: float, version: str | None) -> bool:
    expires = time.time() + seconds if seconds else 0
    return location.write_if(encode_document(*_FORMAT, {**holder, "expires": expires}), version)
