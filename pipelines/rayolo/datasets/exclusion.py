"""Keeps garbage collection and ingests apart. Ingests do not exclude each other.

An ingest announces itself and then looks for a collection; a collection does the same the other way round.
So whichever comes second sees the other.
"""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rayolo.runtime.lease import Busy, Lease, is_held, lease
from rayolo.runtime.storage.location import Location, StorageUnavailable

_COLLECTION = "leases/snapshots/collection.json"
_INGESTS = "leases/snapshots/ingests"
_POLL_SECONDS = 0.2


@contextmanager
def ingesting(root: Location) -> Iterator[Lease]:
    """Waits for a running collection to end. Another may have run meanwhile unless the lease is `unbroken`."""
    announcement = root / f"{_INGESTS}/{uuid.uuid4().hex}.json"
    with lease(announcement) as held:
        while is_held(root / _COLLECTION):
            time.sleep(_POLL_SECONDS)
        yield held
    with suppress(StorageUnavailable):
        announcement.delete()  # After a failure it only lapses, and the next collection removes it.


@contextmanager
def collecting(root: Location) -> Iterator[Lease]:
    """An ingest may have begun meanwhile unless the lease is `unbroken`."""
    with lease(root / _COLLECTION) as held:
        for entry in list((root / _INGESTS).list()):
            if is_held(entry.location):
                raise Busy(f"An ingest is running in {root}. Nothing was freed; try again when it has ended.")
            entry.location.delete()
        yield held
