"""Adding, listing and removing schedules. A model has at most one, under its own name."""

import dataclasses
from contextlib import suppress
from datetime import UTC, datetime

from rayolo.config.job import Job
from rayolo.jobs.checks import check
from rayolo.jobs.connection import ClusterUnreachable, Connection, cluster_address
from rayolo.jobs.weights import local_weights, portable_settings, with_stored_weights
from rayolo.runtime.progress import say
from rayolo.runtime.storage.documents import DamagedDocument
from rayolo.runtime.storage.roots import home
from rayolo.schedule.store import Schedule, read_schedule, schedule_file, schedule_files, server_is_alive
from rayolo.schedule.times import EXAMPLE, has_seconds, next_time
from yolo_core.errors import InputError


def add_schedule(job: Job, cron: str, timezone: str = "UTC", *, replace: bool = False) -> Schedule:
    """Have the schedule server make a retraining pass at each cron time, and return the stored schedule.

    Args:
        job: What to retrain. A copy is stored, with its weights if they are local. If RAY_ADDRESS is set, the job is
            first checked against that cluster.
        cron: Minute, hour, day, month and weekday, such as "0 3 * * *".
        timezone: The zone of those times, such as "Europe/Berlin".
        replace: Change the schedule that the job's name already has. Without it, that is an error.
    """
    now, file = datetime.now(UTC), schedule_file(job.name)
    if has_seconds(cron):
        raise InputError(f"{cron!r} has six fields, and a cron expression has five. {EXAMPLE}")
    next_time(cron, timezone, now)
    weights = local_weights(job)
    if cluster_address():
        try:
            check(Connection(), job, "retrain")
        except ClusterUnreachable as error:
            say(f"The job was not checked against the cluster. {error}")
    settings = portable_settings(with_stored_weights(job, weights, home()) if weights else job)
    schedule = Schedule(job.name, " ".join(cron.split()), timezone, settings, now.isoformat())
    version = None
    while not schedule.write_if(version):
        if not replace:
            raise InputError(f"{job.name} already has a schedule. Give --replace to change it.")
        version = None
        with suppress(FileNotFoundError, DamagedDocument):
            version = file.read_versioned()[1]
            old, version = read_schedule(file)
            schedule = dataclasses.replace(schedule, running=old.running, last=old.last)
    _say_if_unserved()
    return schedule


def list_schedules() -> list[Schedule]:
    """The schedules in RAYOLO_HOME, by name. A damaged one is named on stderr and left out."""
    schedules = []
    for file in schedule_files():
        try:
            schedules.append(read_schedule(file)[0])
        except FileNotFoundError:
            pass  # Removed since the listing.
        except DamagedDocument as error:
            say(f"Left out: {error}")
    for schedule in schedules:
        if has_seconds(schedule.cron):
            say(
                f"The first of the six fields of {schedule.name}'s {schedule.cron!r} is read as the second. "
                "If it was meant as the minute, add the schedule again with five fields and --replace."
            )
    if schedules:
        _say_if_unserved()
    return schedules


def remove_schedule(name: str) -> None:
    """Start no more passes for a model. A pass that is under way runs to its end.

    Args:
        name: The model's name, which is also its schedule's.
    """
    file = schedule_file(name)
    if not file.exists():
        raise InputError(f"There is no schedule for {name} in {home()}. See `rayolo schedule list`.")
    file.delete()


def _say_if_unserved() -> None:
    if not server_is_alive():
        say(
            f"No schedule server is running for {home()}, so no pass will start. "
            "Run `rayolo schedule serve` on the cluster, with this RAYOLO_HOME."
        )
