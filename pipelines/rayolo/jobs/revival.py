"""Starting again a job whose driver died. It resumes from its run's last checkpoint."""

from contextlib import suppress
from dataclasses import replace

from rayolo.jobs.bundle import runnable
from rayolo.jobs.checks import HOME
from rayolo.jobs.connection import Connection
from rayolo.jobs.records import Record
from rayolo.jobs.states import JobState
from rayolo.registry.tracking.health import reach
from rayolo.registry.tracking.store import CHECK_SECONDS
from rayolo.runtime.outages import OUTAGE_EXIT_CODE
from rayolo.runtime.progress import say
from rayolo.runtime.storage.location import Location
from rayolo.runtime.storage.roots import home
from rayolo.runtime.tracking_uri import VARIABLE, tracking_uri
from yolo_core.errors import InputError

MAX_STALLED_ATTEMPTS = 5  # A driver that runs out of memory would otherwise die for ever.


def tend(cluster: Connection, file: Location) -> Record:
    """Bring one record up to date with Ray, and launch its next attempt if its driver has died."""
    data, version = file.read_versioned()
    record = Record.decode(data, str(file))
    if record.ending:
        return record
    lost = JobState(record.attempt_id, record.name, record.command, "died", detail="The cluster lost the job.")
    if not (state := cluster.find(record.attempt_id) or lost).ended:
        return record
    if state.exit_code == OUTAGE_EXIT_CODE:
        # Raises while MLflow is away, which would use up the attempts in minutes. The job may have other credentials.
        with suppress(InputError):
            reach(record.environment.get(VARIABLE) or tracking_uri(), CHECK_SECONDS)
    checkpoint = _checkpoint_since(file, record.name) or record.checkpoint
    stalled = record.stalled + 1 if checkpoint == record.checkpoint else 0
    if state.status != "died" or stalled >= MAX_STALLED_ATTEMPTS:
        updated = replace(record, ending=state)
        return updated if file.write_if(updated.encode(), version) else record
    updated = replace(record, attempt=record.attempt + 1, checkpoint=checkpoint, stalled=stalled)
    if HOME in record.environment:  # The home that holds the record, which may have moved since the job began.
        updated = replace(updated, environment=record.environment | {HOME: str(home())})
    bundle = runnable(record.bundle_file.read())
    # The driver may have recorded its end meanwhile, or another server may have got here first.
    if not file.write_if(updated.encode(), version):
        return record
    say(f"The driver of {record.attempt_id} died. Starting it again as {updated.attempt_id}.")
    updated.launch(cluster, bundle)
    return updated


def _checkpoint_since(file: Location, name: str) -> str | None:
    """The newest checkpoint of `name` since the record was written, which was when its attempt began."""
    began = entry.modified if (entry := file.entry()) else 0
    runs = (home() / f"runs/{name}").list()
    saved = [(each.modified, each.path) for each in runs if "/checkpoints/step-" in each.path]
    return max(saved)[1] if saved and max(saved)[0] >= began else None
