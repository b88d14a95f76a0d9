"""Reading and writing the files of a prediction through an outage of S3, which is no file's fault."""

import threading
from collections.abc import Callable
from contextlib import suppress

from rayolo.runtime.outages import Result, patiently
from rayolo.runtime.storage.location import Location, StorageUnavailable
from yolo_core.errors import InputError

GIVEN_UP = "S3 stayed away"


class Access:
    """Waits for S3. Once that has been in vain, every later file fails at once, with GIVEN_UP in its error."""

    def __init__(self) -> None:
        self._cause = ""
        self._waiting = threading.Lock()

    def __call__(self, file: Location, work: Callable[[], Result]) -> Result:
        if file.is_local:
            return work()
        if not self._cause:
            with suppress(StorageUnavailable):
                return work()
        with self._waiting:
            try:
                # If its folder answers, even with a refusal, then a second failure is this file's own.
                if not self._cause:
                    with suppress(InputError):
                        patiently(lambda: next(file.parent.list(), None))
            except StorageUnavailable as error:
                self._cause = str(error)
        if self._cause:
            raise StorageUnavailable(f"{GIVEN_UP}. {self._cause}")
        return work()
