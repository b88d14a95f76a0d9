"""The process that starts each schedule's passes on the cluster, and starts again any job whose driver died.

All its state is in storage, so it can be killed at any time. A pass's job id follows from the time it was due and
Ray takes an id once, so neither a restart nor a second server starts a pass twice.
"""

import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime

from pydantic import ValidationError

from rayolo.config.job import Job
from rayolo.jobs.api import submit
from rayolo.jobs.connection import ClusterUnreachable, Connection
from rayolo.jobs.records import Record, record_files
from rayolo.jobs.revival import tend
from rayolo.jobs.states import JobState
from rayolo.retrain.outcomes import Outcome, announce, webhook_url
from rayolo.runtime.progress import say
from rayolo.runtime.redaction import redact
from rayolo.runtime.storage.location import Location, StorageUnavailable
from rayolo.runtime.storage.roots import home
from rayolo.schedule import store
from rayolo.schedule.store import Pass, Schedule, read_schedule, schedule_files
from yolo_core.errors import InputError, RunError

SECONDS_BETWEEN_ROUNDS = 10


def serve() -> None:
    """Run until interrupted. A cluster or a bucket that is away is waited for."""
    with suppress(ClusterUnreachable):
        Connection()  # A missing address or a wrong token will not mend itself.
    with suppress(StorageUnavailable):  # The rounds report it.
        store.note_server_alive()
    say(f"Serving the schedules and jobs in {home()}.")
    threading.Thread(target=_show_life, daemon=True).start()
    said: set[str] = set()
    try:
        while True:
            problems = serve_once(datetime.now(UTC))
            for problem in sorted(problems - said):
                say(problem)
            said = problems
            time.sleep(SECONDS_BETWEEN_ROUNDS)
    finally:
        with suppress(StorageUnavailable):
            store.note_server_gone()


def serve_once(now: datetime) -> set[str]:
    """One round over all jobs and schedules. Returns the problems met; none keeps the others from their turn."""
    problems: set[str] = set()
    with _noted(problems):
        cluster = Connection()
        # None stands for a record that could not be tended: its job's fate is unknown.
        records: dict[str, Record | None] = {}
        for file in list(record_files()):
            job_id = file.name.removesuffix(".json")
            records[job_id] = None
            with _noted(problems):
                records[job_id] = tend(cluster, file)
        awaited = set()
        for file in schedule_files():
            with _noted(problems):
                awaited.add(read_schedule(file)[0].running)
                _serve_schedule(cluster, file, records, now)
        for record in records.values():
            if record and record.ending and record.id not in awaited:
                record.bundle_file.delete()
                record.file.delete()
    return problems


def _serve_schedule(cluster: Connection, file: Location, records: dict[str, Record | None], now: datetime) -> None:
    schedule, version = read_schedule(file)
    if schedule.running is None:
        if schedule.next_time <= now:
            job_id = f"{schedule.name}-{schedule.next_time:%Y%m%d-%H%M%S}-pass"
            _start(replace(schedule, since=now.isoformat()), job_id, now).write_if(version)
        return
    if schedule.running in records:
        record = records[schedule.running]
        ending = record.ending if record else None
        if ending and ending.status == "failed":
            ending = cluster.find(ending.id) or ending  # The reason is in the log.
    elif not (ending := cluster.find(schedule.running)):  # The cluster was lost before the driver had left its record.
        _start(schedule, schedule.running, now).write_if(version)
        return
    if ending and ending.ended:
        _end(schedule, ending, now).write_if(version)


def _start(schedule: Schedule, job_id: str, now: datetime) -> Schedule:
    try:
        submit(Job.model_validate(schedule.job), retrain=True, job_id=job_id)
    except (InputError, ValidationError) as error:
        return _end(schedule, JobState(job_id, schedule.name, "retrain", "failed", detail=str(error)), now)
    say(f"{schedule.name}: started {job_id}.")
    return replace(schedule, running=job_id)


def _end(schedule: Schedule, state: JobState, now: datetime) -> Schedule:
    if state.result and state.status != "stopped":
        outcome, reason = state.result["outcome"], state.result["reason"]
    elif state.status == "stopped":
        outcome, reason = "stopped", "The job was stopped. The next pass resumes it."
    else:
        outcome, reason = "failed", state.detail or f"The job exited with {state.exit_code}."
    say(f"{schedule.name}: {outcome}. {reason}")
    if outcome == "failed" and not state.result:  # The pass never got as far as telling the webhook itself.
        with suppress(InputError):
            if url := webhook_url(schedule.job.get("retrain", {}).get("webhook_variable")):
                announce(url, schedule.name, Outcome("failed", reason))
    return replace(schedule, running=None, last=Pass(outcome, reason, state.id, now.isoformat(timespec="seconds")))


def _show_life() -> None:
    """On a thread of its own, since a round can spend minutes waiting for a busy cluster."""
    while True:
        time.sleep(store.SERVER_SILENCE.total_seconds() / 4)
        with suppress(InputError, RunError, OSError):  # The rounds report storage that is away.
            store.note_server_alive()


@contextmanager
def _noted(problems: set[str]) -> Iterator[None]:
    try:
        yield
    except (InputError, RunError, OSError) as error:
        problems.add(str(error))
    except Exception:
        problems.add(redact(traceback.format_exc()))
