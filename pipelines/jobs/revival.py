"""Starting again a job whose driver died. It resumes from its run's last checkpoint."""

from dataclasses import replace
from typing import TYPE_CHECKING

from pipelines.jobs.checks import HOME
from pipelines.jobs.records import Record
from pipelines.jobs.states import JobState, state_of
from pipelines.progress import say
from pipelines.storage.location import Location
from pipelines.storage.roots import home

if TYPE_CHECKING:
    from pipelines.jobs.connection import Connection

MAX_ATTEMPTS = 5  # A driver that runs out of memory would otherwise die for ever.


def tend(cluster: "Connection", file: Location) -> Record:
    """Bring one record up to date with Ray, and launch its next attempt if its driver has died."""
    data, version = file.read_versioned()
    record = Record.decode(data, str(file))
    if record.ending:
        return record
    details = cluster.find(record.attempt_id)
    if details and not details.status.is_terminal():
        return record
    if details:
        state = state_of(details, cluster.get_job_logs(record.attempt_id))
    else:
        state = JobState(record.attempt_id, record.name, record.command, "died", detail="The cluster lost the job.")
    if state.status != "died" or record.attempt >= MAX_ATTEMPTS:
        updated = replace(record, ending=state)
        return updated if file.write_if(updated.encode(), version) else record
    updated = replace(record, attempt=record.attempt + 1)
    if HOME in record.environment:  # The home that holds the record, which may have moved since the job began.
        updated = replace(updated, environment=record.environment | {HOME: str(home())})
    bundle = record.bundle_file.read()
    # The driver may have recorded its end meanwhile, or another server may have got here first.
    if not file.write_if(updated.encode(), version):
        return record
    say(f"The driver of {record.attempt_id} died. Starting it again as {updated.attempt_id}.")
    updated.launch(cluster, bundle)
    return updated


def forget(record: Record) -> None:
    record.bundle_file.delete()
    record.file.delete()
