"""Keeps garbage collection and ingests apart. Ingests do not exclude each other.

An ingest announces itself and then looks for a collection; a collection does the same the other way round.
So whichever comes second sees the other.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import tenacity

from pipelines.lease import Busy, lease
from pipelines.storage.location import Location
from yolo_core.errors import RunError

_COLLECTION = "leases/snapshots/collection.json"
_INGESTS = "leases/snapshots/ingests"


@contextmanager
def ingesting(root: Location) -> Iterator[None]:
    """Waits for a running collection to end."""
    announcement = root / f"{_INGESTS}/{uuid.uuid4().hex}.json"
    try:
        with lease(announcement):
            retry = tenacity.retry_if_exception_type(Busy)
            tenacity.Retrying(retry=retry, wait=tenacity.wait_random(0.05, 0.5))(_take_briefly, root / _COLLECTION)
            yield
    finally:
        announcement.delete()


@contextmanager
def collecting(root: Location) -> Iterator[None]:
    try:
        with lease(root / _COLLECTION):
            for entry in list((root / _INGESTS).list()):
                _take_briefly(entry.location)  # Possible only if its ingest has died.
                entry.location.delete()
            yield
    except Busy as error:
        raise RunError(f"An ingest or another collection is running in {root}. Try again when it has ended.") from error


def _take_briefly(location: Location) -> None:
    with lease(location):
        pass
