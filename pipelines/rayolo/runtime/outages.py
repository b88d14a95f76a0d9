"""Telling an outage of storage or MLflow from a fault of the work, and waiting for it to pass."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rayolo.runtime.progress import say
from rayolo.runtime.redaction import redact
from rayolo.runtime.storage.location import StorageUnavailable
from rayolo.runtime.tracking_errors import StoreAway, describe_failure
from yolo_core.errors import InputError, RunError

Result = TypeVar("Result")

PATIENCE_SECONDS = 600
RETRY_SECONDS = 5
# Ray keeps only a job's exit code, so a command that runs as a job has one more: EX_TEMPFAIL of sysexits.h.
IN_JOB_VARIABLE, OUTAGE_EXIT_CODE = "RAYOLO_IN_JOB", 75

notify: Callable[[str], None] = say
"""How this process tells the user that it is waiting. Nobody reads a trainer's stderr, so a trainer replaces it."""


class Outage(RunError):
    """The work is sound, and the same command will finish it once storage or MLflow is back."""


def is_outage(error: BaseException | None) -> bool:
    if isinstance(error, Outage | StorageUnavailable | StoreAway):
        return True
    if error is None or isinstance(error, InputError):
        return False
    if isinstance(error, RunError):
        return is_outage(error.__cause__)
    import requests
    from sqlalchemy.exc import OperationalError

    from rayolo.runtime.storage.s3_client import is_network_fault

    # MLflow has its own clients for its server, its database and S3, and wraps some of their errors.
    return (
        isinstance(error, requests.ConnectionError | requests.Timeout | requests.exceptions.RetryError)
        or (isinstance(error, OperationalError) and not isinstance(error.orig, sqlite3.Error))
        or is_network_fault(error)
        or is_outage(error.__cause__ or error.__context__)
    )


def failure_exit_code(outage: bool) -> int:
    return OUTAGE_EXIT_CODE if outage and IN_JOB_VARIABLE in os.environ else 1


class Patience:
    """The wait for one outage, counted from its first failure."""

    def __init__(self) -> None:
        self._deadline: float | None = None

    def wait_after(self, error: Exception) -> None:
        """Pause before another try. Raises `error` if it is no outage, or has lasted too long."""
        if not is_outage(error):
            raise error
        if self._deadline is None:
            self._deadline = time.monotonic() + PATIENCE_SECONDS
            cause = describe_failure(error) or redact(str(error))
            notify(f"{cause}\nTrying again for up to {PATIENCE_SECONDS / 60:g} minutes.")
        if time.monotonic() >= self._deadline:
            raise error
        time.sleep(RETRY_SECONDS)


def patiently(work: Callable[[], Result]) -> Result:
    """Do `work`, which must be safe to repeat, through an outage."""
    patience = Patience()
    while True:
        try:
            return work()
        except Exception as error:
            patience.wait_after(error)


@contextmanager
def dispensable(what: str) -> Iterator[None]:
    """For pictures, which are never worth a run: report a failure and go on. An outage is raised, to be waited out."""
    try:
        yield
    except Exception as error:
        if is_outage(error):
            raise
        say(redact(f"{what} could not all be made, and the run goes on without them. {type(error).__name__}: {error}"))
