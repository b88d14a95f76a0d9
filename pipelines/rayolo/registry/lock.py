"""MLflow has no compare-and-set, so whoever changes a model's versions or its alias takes a turn."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from rayolo.config.names import check_name
from rayolo.runtime.lease import Busy, Lease, lease
from rayolo.runtime.storage.roots import home

PATIENCE_SECONDS = 600


@contextmanager
def model_lock(name: str) -> Iterator[Lease]:
    """Yields the lease, to be confirmed just before the change: MLflow may have kept this process waiting."""
    location = home() / f"models/{check_name(name)}/lease.json"
    waiting = Retrying(
        retry=retry_if_exception_type(Busy), wait=wait_fixed(0.5), stop=stop_after_delay(PATIENCE_SECONDS), reraise=True
    )
    with ExitStack() as stack:
        yield waiting(lambda: stack.enter_context(lease(location)))
