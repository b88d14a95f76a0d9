"""A lease on a piece of work: a file that its holder keeps renewing by conditional write."""

import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypedDict

import psutil

from rayolo.runtime.progress import say
from rayolo.runtime.storage.documents import DamagedDocument, Format
from rayolo.runtime.storage.location import Location
from yolo_core.errors import RunError

RENEW_SECONDS = 5
EXPIRY_SECONDS = 40
_FORMAT = Format("lease", 1)


class Busy(RunError):
    """A live process holds the lease."""


class TakenOver(Busy):
    """The lease lapsed while this process could not renew it, and another took it. The argument is its folder."""

    def __str__(self) -> str:
        return f"Another process has taken over the work in {self.args[0]}, after this one could not reach storage."


class _Holder(TypedDict):
    token: str
    machine: list[Any]
    pid: int
    started: float
    expires: float


@dataclass(frozen=True)
class Claim:
    """What a holder gives to the processes that write for it, which may reach storage when it cannot."""

    location: Location
    token: str

    def confirm(self) -> None:
        """Raises TakenOver if the lease is now another's. Call it before a write."""
        current = _read(self.location)[0]
        if current is not None and current["token"] != self.token:
            raise TakenOver(self.location.parent)


class Lease(threading.Event):
    """A lease that this process took. The event is set once it learns that another has taken over.

    A holder that cannot renew does not know whether storage is away for everybody or only for itself. To stop would
    lose work to a passing fault, so it goes on, and calls `confirm` before it writes what only a holder may.
    """

    def __init__(self, location: Location) -> None:
        super().__init__()
        process = psutil.Process()
        self.claim = Claim(location, uuid.uuid4().hex)
        self._holder = _Holder(
            token=self.claim.token, machine=_machine(), pid=process.pid, started=process.create_time(), expires=0
        )
        self._expires = _acquire(location, self._holder)
        self._lapsed, self._released, self._writing = False, threading.Event(), threading.Lock()
        threading.Thread(target=self._keep_renewing, daemon=True).start()

    @property
    def unbroken(self) -> bool:
        """Whether all who have looked since it was taken have found it held."""
        return not (self._lapsed or self.is_set()) and time.time() < self._expires

    def confirm(self) -> None:
        """Returns only while the lease has time to run, renewing it if need be. Raises TakenOver if it is lost."""
        while not self.is_set() and time.time() > self._expires - EXPIRY_SECONDS / 2:
            self._extend(EXPIRY_SECONDS)
        if self.is_set():
            raise TakenOver(self.claim.location.parent)

    def release(self) -> None:
        self._released.set()
        with suppress(Exception):  # Then it lapses by itself. The work's own result or error matters more.
            self._extend(0)

    def _keep_renewing(self) -> None:
        while not self._released.wait(RENEW_SECONDS) and not self.is_set():
            with suppress(Exception):  # Whatever went wrong, the work goes on, so this thread must too.
                self._extend(EXPIRY_SECONDS)

    def _extend(self, seconds: float) -> None:
        with self._writing:
            if seconds and self._released.is_set():
                raise RunError(f"{self.claim.location} has been released.")
            current, version = _read(self.claim.location)
            expires = time.time() + seconds if seconds else 0
            if current is not None and current["token"] != self.claim.token:
                self.set()
            elif _write(self.claim.location, self._holder, expires, version):
                self._lapsed |= current is None or time.time() >= self._expires
                self._expires = expires


@contextmanager
def lease(location: Location) -> Iterator[Lease]:
    """Hold the lease, waiting out a holder that has died."""
    held = Lease(location)
    try:
        yield held
    finally:
        held.release()


def is_held(location: Location) -> bool:
    return _is_live(_read(location)[0])


def _acquire(location: Location, holder: _Holder) -> float:
    """Returns when it will expire."""
    first_seen, waited = None, 0
    while True:
        current, version = _read(location)
        if current is not None and current["token"] == holder["token"]:
            return current["expires"]  # The write arrived, although its answer did not.
        if current is None or not _is_live(current):
            if _write(location, holder, expires := time.time() + EXPIRY_SECONDS, version):
                return expires
            continue
        first_seen = first_seen or current
        if current["machine"] == holder["machine"] or current != first_seen:
            raise Busy(f"Process {current['pid']} on {current['machine'][0]} is already at work in {location.parent}.")
        if waited == 2 * RENEW_SECONDS:
            say(f"Waiting up to {EXPIRY_SECONDS} s for the lease of a process on {current['machine'][0]} to expire.")
        time.sleep(1)
        waited += 1


def _is_live(holder: _Holder | None) -> bool:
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


def _read(location: Location) -> tuple[_Holder | None, str | None]:
    try:
        data, version = location.read_versioned()
    except FileNotFoundError:
        return None, None
    try:
        return _FORMAT.decode(data, location, _Holder), version
    except DamagedDocument:
        return None, version  # It names no holder. If there is one, its next renewal mends the file or finds it taken.


def _write(location: Location, holder: _Holder, expires: float, version: str | None) -> bool:
    return location.write_if(_FORMAT.encode({**holder, "expires": expires}), version)
