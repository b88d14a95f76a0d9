"""Pictures and reports, which are never worth a run."""

from collections.abc import Iterator
from contextlib import contextmanager

from rayolo.runtime.outages import is_outage
from rayolo.runtime.progress import say
from rayolo.runtime.redaction import redact


@contextmanager
def dispensable(what: str) -> Iterator[None]:
    """Report a failure of the block and go on. An outage is raised, since it can be waited out."""
    try:
        yield
    except Exception as error:
        if is_outage(error):
            raise
        say(redact(f"{what} could not all be made, and the run goes on without them. {type(error).__name__}: {error}"))
